package service

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/heartbeat"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// headlessNode follows one headless Service, which needs no rules, on synctest's clock.
type headlessNode struct {
	*Manager

	mu   sync.Mutex
	sent int              // endpoints, in all snapshots
	web  snapshot.Service // as of the last
}

func startHeadlessNode(t *testing.T, edits ...func(*v1.ServiceSpec)) *headlessNode {
	n, log := &headlessNode{}, slog.New(slog.DiscardHandler)
	n.Manager = New(Config{
		CIDRs: testCIDRs, Store: store.New(log, "node"), Log: log,
		NodeIPs: func() ipfamily.Addrs { return ipfamily.Addrs{testNodeIP} }, Serves: func(pod *v1.Pod) bool { return !store.FromCluster(pod) },
		SetServices: func(services []snapshot.Service) error {
			n.mu.Lock()
			defer n.mu.Unlock()
			if i := slices.IndexFunc(services, func(s snapshot.Service) bool { return s.Name == "web" }); i >= 0 {
				n.web = services[i]
				n.sent += len(n.web.Endpoints)
			}
			return nil
		},
	})
	n.written = true // so the machine's own rules are never looked at
	storetest.Declare(t, n.config.Store, newService("web", append(edits, withIP(v1.ClusterIPNone))...))
	n.Sync()
	go n.Run(t.Context())
	return n
}

func (n *headlessNode) start(i int, edits ...func(*v1.Pod)) {
	n.config.Store.Pods.Put(newPod(i, 80, append([]func(*v1.Pod){func(p *v1.Pod) {
		p.Name, p.Status.PodIPs[0].IP = fmt.Sprint("web-", i), fmt.Sprint("10.87.", i/200, ".", i%200)
	}}, edits...)...))
}

func (n *headlessNode) settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

// endpoints spells the last snapshot's, with a mark after those that are stopping.
func (n *headlessNode) endpoints() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var all []string
	for _, e := range n.web.Endpoints {
		all = append(all, e.Address.String()+map[bool]string{true: "!"}[e.Stopping])
	}
	return strings.Join(all, " ")
}

func TestPodCostsNoMoreEndpointsSentAmongFiveHundredThanAmongFifty(t *testing.T) {
	sent := map[int]float64{}
	for _, pods := range []int{50, 500} {
		synctest.Test(t, func(t *testing.T) {
			n := startHeadlessNode(t)
			for i := range pods {
				n.start(i)
				time.Sleep(5 * time.Millisecond)
			}
			if n.settle(); len(n.web.Endpoints) != pods {
				t.Fatalf("the name has %d of %d addresses", len(n.web.Endpoints), pods)
			}
			sent[pods] = float64(n.sent) / float64(pods)
		})
	}
	if t.Log("endpoints sent for each pod:", sent); sent[500] > 1.3*sent[50] {
		t.Error("the cost of a pod grows with their number")
	}
}

func TestOnlyReadyPodsOfTheNodeHaveNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		n.start(1, func(p *v1.Pod) { p.Spec.Hostname, p.Spec.Subdomain = "web-1", "web" })
		n.start(2, func(p *v1.Pod) { p.Status.Conditions = nil })
		n.start(3, func(p *v1.Pod) { p.Annotations = map[string]string{store.SourceAnnotation: store.SourceCluster} })
		n.settle()
		want := []snapshot.Endpoint{{Address: netip.MustParseAddr("10.87.0.1"), Hostname: "web-1", Ports: []snapshot.Port{{Protocol: "TCP", Number: 80}}}}
		if !reflect.DeepEqual(n.web.Endpoints, want) {
			t.Errorf("the endpoints are %+v", n.web.Endpoints)
		}
	})
}

func TestStoppingPodLeavesAtOnceAndKeepsItsNameOnlyIfThatIsPublished(t *testing.T) {
	for published, want := range map[bool]string{false: "10.87.0.1", true: "10.87.0.1 10.87.0.2!"} {
		synctest.Test(t, func(t *testing.T) {
			n := startHeadlessNode(t, func(s *v1.ServiceSpec) { s.PublishNotReadyAddresses = published })
			n.start(1)
			n.start(2)
			n.settle()
			if n.Unlist(t.Context(), "2"); n.endpoints() != want {
				t.Errorf("as the second pod gets its signal, the endpoints are %s, not %s", n.endpoints(), want)
			}
			n.start(2, func(p *v1.Pod) { p.Status.Phase = v1.PodSucceeded })
			if n.settle(); n.endpoints() != "10.87.0.1" {
				t.Errorf("when the second pod has ended, the endpoints are %s", n.endpoints())
			}
		})
	}
}

func TestSyncHangsOnlyIfTheTrafficProcessTakesTooLong(t *testing.T) {
	for delay, want := range map[time.Duration]bool{heartbeat.Timeout / 2: false, 2 * heartbeat.Timeout: true} {
		synctest.Test(t, func(t *testing.T) {
			n, hung := startHeadlessNode(t), false
			n.settle()
			n.syncing.Lock()
			n.config.SetServices = func([]snapshot.Service) error {
				time.Sleep(delay)
				hung = hung || n.Responsive() != nil
				return nil
			}
			n.syncing.Unlock()
			storetest.Declare(t, n.config.Store, newService("other", withIP(v1.ClusterIPNone)))
			time.Sleep(5 * delay)
			if n.settle(); hung != want {
				t.Errorf("after %v, taken for hung: %t", delay, hung)
			}
		})
	}
}

func TestFailedSyncIsTriedEverMoreRarelyButAtOnceOnAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		var tries atomic.Int32
		var mended atomic.Bool
		n.settle()
		n.syncing.Lock()
		n.config.SetServices = func([]snapshot.Service) error {
			tries.Add(1)
			if mended.Load() {
				return nil
			}
			return errors.New("no room")
		}
		n.syncing.Unlock()
		expect := func(within time.Duration, want int32) {
			t.Helper()
			time.Sleep(within)
			synctest.Wait()
			if got := tries.Swap(0); got != want {
				t.Fatalf("%d tries within %v, want %d", got, within, want)
			}
		}
		n.start(1)
		n.settle()
		tries.Store(0)
		expect(time.Minute, 4)   // at 2, 6, 14 and 30 s
		expect(9*time.Minute, 4) // at 62, 126, 254 and 510 s
		expect(time.Hour, 12)

		mended.Store(true)
		n.start(2)
		expect(time.Second, 1)
		mended.Store(false)
		n.start(3)
		n.settle()
		tries.Store(0)
		expect(2*time.Second, 1)
	})
}

func TestStandInHoldsItsAddressUntilTheStoreIsComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		objects, standIn := n.config.Store, newService("lost", withIP("10.86.0.5"), func(s *v1.ServiceSpec) { s.Ports = nil })
		stage := func(change func(*store.Tx) error) {
			if err := objects.Stage(change); err != nil {
				t.Fatal(err)
			}
			n.settle()
		}
		stage(func(tx *store.Tx) error { return tx.Put(store.Retained, standIn) })
		storetest.Declare(t, objects, newService("new", withIP("10.86.0.5"), func(s *v1.ServiceSpec) { s.Ports = nil }))
		n.settle()
		if got, _ := objects.Services.Get("shop", "new"); got.Spec.ClusterIP != "" {
			t.Errorf("another Service has got the address %s", got.Spec.ClusterIP)
		}
		stage(func(tx *store.Tx) error { tx.MarkComplete(); return nil })
		got, _ := objects.Services.Get("shop", "new")
		if _, stays := objects.Services.Get("shop", "lost"); stays || got.Spec.ClusterIP != "10.86.0.5" {
			t.Errorf("the stand-in stays: %t; the other Service has the address %q", stays, got.Spec.ClusterIP)
		}
	})
}
