package service

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// One store forgets its holdings before each change, and so allocates from all Services. The other must get the same.
func TestHoldingsChangeNoAllocation(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	quick, thorough := store.New(slog.New(slog.DiscardHandler), "node"), store.New(slog.New(slog.DiscardHandler), "node")
	remembering, forgetful := New(Config{CIDRs: testCIDRs, Store: quick}), New(Config{CIDRs: testCIDRs, Store: thorough})
	indexed := 0
	for step := range 500 {
		service, removes := newService(fmt.Sprint("s", random.IntN(8)), withType(v1.ServiceTypeNodePort)), random.IntN(3) == 0
		if random.IntN(3) == 0 {
			service.Spec.ClusterIP, service.Spec.Ports[0].NodePort = fmt.Sprint("10.86.0.", 1+random.IntN(6)), 30000+random.Int32N(3)
		}
		if forgetful.admission.held = nil; remembering.admission.held != nil {
			indexed++
		}
		for _, s := range []*store.Store{quick, thorough} {
			if removes {
				storetest.Remove(t, s, service)
			} else {
				storetest.Declare(t, s, service)
			}
		}
		same := func(a, b allocation) bool { a.Since = b.Since; return a.equal(b) }
		if got, want := readServices(quick).held, readServices(thorough).held; !maps.EqualFunc(got, want, same) {
			t.Fatalf("step %d: got %v, want %v", step, got, want)
		}
	}
	if indexed < 100 {
		t.Errorf("only %d steps had holdings to use", indexed)
	}
}

// Allocations of memory stand in for time, which depends on the machine.
func TestAServiceCostsNoMoreAmongMany(t *testing.T) {
	cost := func(others int) float64 {
		s := store.New(slog.New(slog.DiscardHandler), "node")
		New(Config{CIDRs: ipfamily.Prefixes{netip.MustParsePrefix("10.86.0.0/16")}, Store: s})
		for i := range others {
			storetest.Declare(t, s, newService(fmt.Sprint("s", i)))
		}
		return testing.AllocsPerRun(20, func() {
			storetest.Declare(t, s, newService("one"))
			storetest.Remove(t, s, newService("one"))
		})
	}
	if few, many := cost(50), cost(500); many > few*3/2 {
		t.Errorf("a Service takes %v allocations beside 50 others, and %v beside 500", few, many)
	}
}
