//go:build privileged

package network

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/ipfamily"
)

var webPort = v1.ContainerPort{ContainerPort: 80, HostPort: 8080}

func TestPodsReachEachOtherAndTheOutsideWithNoDefaultRoute(t *testing.T) {
	n := newNode(t, nil)
	route := strings.TrimSpace(strings.ReplaceAll(shell(t, "ip route show default"), "linkdown", ""))
	shell(t, "ip route del default; echo 0 > /proc/sys/net/ipv4/ip_forward")
	t.Cleanup(func() { shell(t, "ip route add "+route) })
	serve(t, newOutside(t), ":80")
	a, b := newSandbox(t, "a"), newSandbox(t, "b")
	ipA, ipB := n.attach(a), n.attach(b)
	serve(t, b.netns, ":80")

	wantSeenAs(t, a.netns, ipB.String()+":80", ipA.String())
	wantSeenAs(t, "", ipB.String()+":80", "10.88.0.1")
	wantSeenAs(t, a.netns, outsideAddress+":80", hostAddress)
}

func TestIPv6PodsAreMasqueraded(t *testing.T) {
	n := newNode(t, func(c *Config) { c.PodCIDRs = ipfamily.Prefixes{netip.MustParsePrefix("fd00:88::/64")} })
	outside := newOutside(t)
	shell(t, "ip addr add fd00:1::1/64 dev wan nodad && ip -n outside addr add fd00:1::2/64 dev eth0 nodad")
	serve(t, outside, "[fd00:1::2]:80")
	a := newSandbox(t, "a")
	n.attach(a)
	wantSeenAs(t, a.netns, "[fd00:1::2]:80", "fd00:1::1")
}

func TestAHostPortAnswersFromEverywhereUntilDetached(t *testing.T) {
	n := newNode(t, nil)
	outside, web, other := newOutside(t), newSandbox(t, "web", webPort), newSandbox(t, "other")
	n.attach(web)
	n.attach(other)
	serve(t, web.netns, ":80")

	wantSeenAs(t, outside, hostAddress+":8080", outsideAddress)
	wantSeenAs(t, "", hostAddress+":8080", hostAddress)
	wantSeenAs(t, "", "127.0.0.1:8080", "10.88.0.1")
	wantSeenAs(t, web.netns, hostAddress+":8080", "10.88.0.1")
	wantSeenAs(t, other.netns, hostAddress+":8080", "10.88.0.3")

	n.restart(nil)
	n.detach(web)
	if rules := shell(t, "nft list ruleset"); strings.Contains(rules, "8080") {
		t.Error(rules)
	}
}

func TestHostPortsDoNotOpenTheHostsLoopbackToPods(t *testing.T) {
	n := newNode(t, nil)
	web := newSandbox(t, "web", webPort)
	n.attach(web)
	serve(t, "", "127.0.0.1:9000")
	shell(t, `ip netns exec web sh -c 'ip addr flush dev lo && echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet'`)
	if _, err := ask(web.netns, "127.0.0.1:9000", 300*time.Millisecond); err == nil {
		t.Error("the pod reached a service on the host's loopback")
	}
	shell(t, "nft flush chain ip minilet input")
	if _, err := ask(web.netns, "127.0.0.1:9000", 10*time.Second); err != nil {
		t.Errorf("it was not the rule that stopped the pod: %v", err)
	}
}

func TestPodsAttachedAtOnceGetAnAddressEach(t *testing.T) {
	n := newNode(t, nil)
	var group sync.WaitGroup
	for i := range 6 {
		p := newSandbox(t, fmt.Sprint("p", i))
		for range 2 {
			group.Go(func() {
				if _, err := n.Attach(t.Context(), p.Pod, p.netns); err != nil {
					t.Error(err)
				}
			})
		}
	}
	group.Wait()
	n.wantHeld(6)
}

func TestAnAttachedPodKeepsItsAddressAcrossARestart(t *testing.T) {
	n, a := newNode(t, nil), newSandbox(t, "a")
	before := n.attach(a)
	n.restart(nil)
	if after := n.attach(a); after != before {
		t.Errorf("%s became %s", before, after)
	}
	n.detach(a)
	n.detach(a)
	n.wantHeld(0)
}

func TestARecordCutShortAnywhereLeaksNothing(t *testing.T) {
	n, a := newNode(t, nil), newSandbox(t, "a")
	n.attach(a)
	record, _ := os.ReadFile(n.recordPath(a.UID))
	intent := strings.IndexByte(string(record), '\n') + 1
	for _, length := range []int{0, intent / 2, intent, intent + 5} {
		writeFile(t, n.recordPath(a.UID), string(record[:length]))
		n.restart(nil)
		ip := n.attach(a)
		n.wantHeld(1)
		if addresses := shell(t, "ip -n a -br addr show eth0"); !strings.Contains(addresses, ip.String()+"/") {
			t.Errorf("cut at %d: told %s, but the pod has %s", length, ip, addresses)
		}
	}
}

func TestNoAddressStaysAllocatedAfterAReboot(t *testing.T) {
	n := newNode(t, nil)
	returning, removed, unrecorded := newSandbox(t, "returning"), newSandbox(t, "removed", webPort), newSandbox(t, "unrecorded")
	for _, p := range []*sandbox{returning, removed, unrecorded} {
		n.attach(p)
	}
	shell(t, "ip link del minilet0 && nft flush ruleset && ip netns del returning && ip netns add returning && umount /run/netns/removed")
	// What a power cut can make of files that were not synced.
	shell(t, fmt.Sprintf("rm %s && touch %s/minilet/10.88.0.77", n.recordPath(unrecorded.UID), n.bridge.leaseDir))

	n.restart(nil)
	n.detach(removed)
	ip := n.attach(returning)
	n.wantHeld(1)
	serve(t, "", "10.88.0.1:9000")
	wantSeenAs(t, returning.netns, "10.88.0.1:9000", ip.String())
}

func TestANewPodCIDRTakesOverTheBridge(t *testing.T) {
	n, old, fresh := newNode(t, nil), newSandbox(t, "old"), newSandbox(t, "fresh")
	serve(t, newOutside(t), ":80")
	n.attach(old)
	n.restart(func(c *Config) { c.PodCIDRs = ipfamily.Prefixes{netip.MustParsePrefix("10.89.0.0/24")} })
	n.attach(fresh)
	n.detach(old)
	n.wantHeld(1)
	wantSeenAs(t, fresh.netns, outsideAddress+":80", hostAddress)
}

func newCustomNode(t *testing.T) *node {
	return newNode(t, func(c *Config) { c.ConfDir = t.TempDir() })
}

func TestAPodLeavesByTheChainThatItJoinedWith(t *testing.T) {
	n, a := newCustomNode(t), newSandbox(t, "a", webPort)
	n.useChain("first")
	n.attach(a)
	n.useChain("second")
	n.detach(a)
	n.wantHeld(0)
}

func TestAChainThatFailsHalfWayLeavesNoAddress(t *testing.T) {
	n, a := newCustomNode(t), newSandbox(t, "a")
	for complaint, plugin := range map[string]string{
		"out of order": n.plugin("broken", `echo '{"code":100,"msg":"out of order"}'; exit 1`),
		"no answer":    n.plugin("hung", `[ "$CNI_COMMAND" = DEL ] || sleep 10`),
		"install it":   `{"type":"absent"}`,
	} {
		n.useChain("custom", plugin)
		n.timeout = 2 * time.Second
		if _, err := n.Attach(t.Context(), a.Pod, a.netns); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v; want %q", err, complaint)
		}
		n.wantHeld(0)
	}
	n.useChain("custom")
	n.attach(a)
}

func TestAHungPluginsChildrenAreKilledWithIt(t *testing.T) {
	n, a, pidFile := newCustomNode(t), newSandbox(t, "a"), t.TempDir()+"/pid"
	n.useChain("custom", n.plugin("hung", `[ "$CNI_COMMAND" = DEL ] || { sleep 600 & echo $! >`+pidFile+`; wait; }`))
	ctx, cancel := context.WithCancel(t.Context())
	var attaching sync.WaitGroup
	attaching.Go(func() { _, _ = n.Attach(ctx, a.Pod, a.netns) })
	eventually(t, "the plugin's child runs", func() bool { return readSysctl(pidFile) != "" })
	cancel()
	attaching.Wait()
	eventually(t, "the child has ended", func() bool { _, err := os.Stat("/proc/" + readSysctl(pidFile)); return err != nil })
}

func TestAPluginThatCannotCleanUpDoesNotHoldTheAddress(t *testing.T) {
	const result = `{"cniVersion":"0.4.0","ips":[{"version":"4","address":"10.99.0.2/24"}]}`
	n, a := newCustomNode(t), newSandbox(t, "a")
	failingDEL := func(message string) string {
		return n.plugin("stubborn", fmt.Sprintf(`[ "$CNI_COMMAND" = ADD ] && exec echo '%s'; echo '{"code":100,"msg":%q}'; exit 1`, result, message))
	}
	n.useChain("custom", failingDEL("entry not found"))
	n.attach(a)
	n.detach(a)
	n.wantHeld(0)

	n.useChain("custom", failingDEL("try later"))
	n.attach(a)
	if err := n.Detach(t.Context(), a.UID, a.netns); err == nil || len(n.leases()) > 0 {
		t.Errorf("got %v and leases %v; want the plugin's error and none", err, n.leases())
	}
	n.useChain("custom") // the way out for the host's owner
	n.detach(a)
	n.wantHeld(0)
}
