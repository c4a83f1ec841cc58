//go:build privileged

package service

import (
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/test/testhost"
)

// startAgent stands for one run of the agent, whose store has these Services from earlier ones.
func startAgent(t *testing.T, cidr string, saved ...*v1.Service) (m *Manager, moves *int) {
	testhost.Require(t)
	log, moves := slog.New(slog.DiscardHandler), new(int)
	config := Config{
		CIDRs: ipfamily.Prefixes{netip.MustParsePrefix(cidr)}, Store: store.New(log, "node"), Log: log,
		NodeIPs: func() ipfamily.Addrs { return ipfamily.Addrs{testNodeIP} }, Serves: func(*v1.Pod) bool { return true },
	}
	New(config) // to give them their addresses
	for _, service := range saved {
		storetest.Declare(t, config.Store, service)
	}
	config.ListenForDNS, config.NameServerMoved = func(netip.Addr) (uint16, error) { return 5353, nil }, func() { *moves++ }
	m = New(config)
	t.Cleanup(func() {
		if err := m.Purge(); err != nil {
			t.Error(err)
		}
	})
	return m, moves
}

func TestNameServerKeepsAnAddressThatIsNotItsUsualOne(t *testing.T) {
	for cidr, addresses := range map[string][2]string{"10.86.0.0/16": {"10.86.0.10", "10.86.0.11"}, "fd00:86::/112": {"fd00:86::a", "fd00:86::b"}} {
		t.Run(cidr, func(t *testing.T) {
			usual, want := addresses[0], netip.MustParseAddr(addresses[1])
			first, moves := startAgent(t, cidr, newService("old", withIP(usual)))
			if first.NameServer().IsValid() {
				t.Errorf("before there are rules, pods get %s", first.NameServer())
			}
			if first.Sync(); first.NameServer() != want || *moves != 1 {
				t.Fatalf("it is at %s, after %d moves", first.NameServer(), *moves)
			}
			next, moves := startAgent(t, cidr)
			before := next.NameServer()
			if next.Sync(); before != want || next.NameServer() != want || *moves != 0 {
				t.Errorf("after a restart it is at %s, and then at %s", before, next.NameServer())
			}
		})
	}
}

func TestPodsGetNoNameServerWhileThereAreNoRules(t *testing.T) {
	working, _ := startAgent(t, "10.86.0.0/16")
	working.Sync()
	m, moves := startAgent(t, testhost.NodeIP+"/16")
	m.Sync()
	told := slices.ContainsFunc(m.config.Store.Events.List(""), func(e *v1.Event) bool { return strings.HasPrefix(e.Message, withoutNames) })
	if m.NameServer().IsValid() || *moves != 1 || !told {
		t.Errorf("pods get %s, after %d moves; an event says so: %t", m.NameServer(), *moves, told)
	}
}
