//go:build privileged

package service

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/google/nftables"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/test/testhost"
)

// onHost returns a Manager that writes to the test host's kernel, and checks that Purge takes it all back.
func onHost(t *testing.T, cidr string) *Manager {
	testhost.Require(t)
	log := slog.New(slog.DiscardHandler)
	m := New(Config{
		CIDRs: ipfamily.Prefixes{netip.MustParsePrefix(cidr)}, Store: store.New(log, "node"), Log: log,
		NodeIPs: func() ipfamily.Addrs { return ipfamily.Addrs{testNodeIP} }, Serves: func(*v1.Pod) bool { return true },
	})
	t.Cleanup(func() {
		if err := m.Purge(); err != nil || tableExists() || routedRanges(t) != "" {
			t.Errorf("Purge gives %v, and leaves the routes %q; the table exists: %t", err, routedRanges(t), tableExists())
		}
	})
	return m
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput() //nolint:noctx // clean-ups call it after the test's context has ended
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func tableExists() bool {
	_, err := new(nftables.Conn).ListTableOfFamily(tableName, nftables.TableFamilyIPv4)
	return err == nil
}

func routedRanges(t *testing.T) string {
	return shell(t, fmt.Sprintf("ip route show proto %d | cut -d' ' -f1", routeProtocol))
}

// manyRoutes are those of Services named web-0, web-1 and so on, which share pods with the UIDs 0, 1 and so on.
func manyRoutes(services, pods int, affinity time.Duration) []route {
	var backends []backend
	for i := range pods {
		backends = append(backends, backend{types.UID(fmt.Sprint(i)), netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 87, 0, byte(i + 2)}), 8080), inPod})
	}
	routes := make([]route, services)
	for i := range routes {
		routes[i] = route{
			frontend: frontend{netip.AddrFrom4([4]byte{10, 86, byte(i >> 8), byte(i)}), 80, v1.ProtocolTCP},
			service:  types.NamespacedName{Namespace: "shop", Name: fmt.Sprint("web-", i)}, internal: true, affinity: affinity, backends: backends,
		}
	}
	return routes
}

func mustWrite(t *testing.T, m *Manager, routes []route) {
	t.Helper()
	if err := m.writeRoutes(routes); err != nil {
		t.Fatal(err)
	}
}

func TestAffinityOutlastsAnUpdateButNotItsPod(t *testing.T) {
	m := onHost(t, "10.86.0.0/16")
	mustWrite(t, m, manyRoutes(1, 2, time.Hour))
	shell(t, `nft add element ip minilet-services clients.shop.web-0.0 '{ 192.0.2.10 timeout 1h }'
		nft add element ip minilet-services clients.shop.web-0.1 '{ 192.0.2.11 timeout 1h }'`)
	mustWrite(t, m, manyRoutes(2, 1, time.Minute))
	if rules := shell(t, "nft list table ip minilet-services"); !strings.Contains(rules, "192.0.2.10") || strings.Contains(rules, "clients.shop.web-0.1") {
		t.Errorf("after the second pod has left, the table is:\n%s", rules)
	}
}

func TestChangedRangeLeavesNoRouteToTheOldOne(t *testing.T) {
	mustWrite(t, onHost(t, "10.86.0.0/16"), manyRoutes(1, 1, 0))
	mustWrite(t, onHost(t, "10.86.0.0/24"), manyRoutes(1, 1, 0))
	if got := routedRanges(t); got != "10.86.0.0/24" {
		t.Errorf("there are routes to %q", got)
	}
}

func TestRangeThatHoldsTheHostsAddressCutsNothingOff(t *testing.T) {
	mustWrite(t, onHost(t, "10.86.0.0/16"), manyRoutes(1, 1, 0))
	err := onHost(t, testhost.NodeIP+"/16").writeRoutes(manyRoutes(1, 1, 0))
	if err == nil || !strings.Contains(err.Error(), "holds this host's address "+testhost.NodeIP) {
		t.Errorf("writing the rules gives %v", err)
	}
	if tableExists() || routedRanges(t) != "" {
		t.Errorf("the routes %q are left; the table exists: %t", routedRanges(t), tableExists())
	}
}

func TestRulesOfLostServicesStayUntilTheStoreIsComplete(t *testing.T) {
	m := onHost(t, "10.86.0.0/16")
	mustWrite(t, onHost(t, "10.86.0.0/16"), manyRoutes(1, 1, 0)) // the last run's
	if m.Sync(); !tableExists() || routedRanges(t) == "" {
		t.Error("a store that is not complete has taken the rules away")
	}
	if err := m.config.Store.Stage(func(tx *store.Tx) error { tx.MarkComplete(); return nil }); err != nil {
		t.Fatal(err)
	}
	if err := m.sync(); err != nil || tableExists() {
		t.Errorf("with a complete store, the table exists: %t (%v)", tableExists(), err)
	}
}
