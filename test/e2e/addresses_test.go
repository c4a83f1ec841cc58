//go:build privileged

package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func onHostIP(ip string) node.Condition {
	return node.Condition{What: "on the host " + ip, Holds: func(pod *v1.Pod) bool { return pod.Status.HostIP == ip }}
}

func addressedIn(cidr string) node.Condition {
	return node.Condition{What: "addressed in " + cidr, Holds: func(pod *v1.Pod) bool {
		ip, _ := netip.ParseAddr(pod.Status.PodIP)
		return netip.MustParsePrefix(cidr).Contains(ip)
	}}
}

// awaitService waits until the Service web is as wanted.
func awaitService(n *node.Node, what string, holds func(*v1.Service) bool) (met *v1.Service) {
	node.Await(n, "/api/v1/services", "the Service to be "+what, func(services []*v1.Service) bool {
		for _, service := range services {
			if service.Name == "web" && holds(service) {
				met = service
			}
		}
		return met != nil
	})
	return met
}

func awaitOutput(t *testing.T, n *node.Node, script, want string) {
	t.Helper()
	n.Eventually(func() error {
		if got := strings.Join(strings.Fields(shell(t, script)), " "); got != want {
			return fmt.Errorf("`%s` prints %q, want %q", script, got, want)
		}
		return nil
	})
}

func expectSamePod(t *testing.T, pod *node.Pod, before *v1.Pod) {
	t.Helper()
	if now := pod.Get(); now.UID != before.UID || now.Status.PodIP != before.Status.PodIP || pod.Timeline().Count("main SIGTERM") > 0 {
		t.Errorf("%s was %s at %s, and is %s at %s after:\n%v", pod.Name, before.UID, before.Status.PodIP, now.UID, now.Status.PodIP, pod.Timeline())
	}
}

func TestPodsFollowAHostWhoseLANComesLateAndHasNoGateway(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, `ip address flush dev uplink
			ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0`)
		n.StartAgent()
		const told = "containers: [{name: main, args: [wait], env: [{name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]}]"
		client, server, once := n.ApplyPod("client", waiter), n.ApplyPod("server", told), n.ApplyPod("once", "restartPolicy: Never\n"+told)
		backend := applyBackend(n, "backend", 8080, func(pod *v1.Pod) { pod.Spec.HostNetwork, pod.Spec.DNSPolicy = true, v1.DNSClusterFirstWithHostNet })
		clientAtFirst, onceAtFirst := client.Await(node.Ready, onHostIP("127.0.0.1")), once.Await(node.Ready)
		server.Await(node.Ready)
		backend.Await(node.Ready)
		applyService(n, "web", `type: LoadBalancer, clusterIP: 10.96.0.7, ports: [{port: 80, targetPort: http}]`)
		answersEveryone := func() {
			awaitAnswerers(n, "10.96.0.7", "backend")
			awaitInside(client, "main", "timeout 5 wget -qO- http://web | grep backend")
			awaitInside(backend, "backend", "timeout 5 wget -qO- http://web | grep backend")
		}
		answersEveryone()

		mtus := fmt.Sprintf("(cat /sys/class/net/minilet0/mtu /sys/class/net/veth*/mtu; nsenter -a -t %d cat /sys/class/net/eth0/mtu) | uniq", client.PID("main"))
		for i, lan := range []struct{ ip, mtu string }{{testhost.NodeIP, "1400"}, {"198.51.100.2", "1500"}} {
			shell(t, fmt.Sprintf("ip address flush dev uplink; ip link set uplink mtu %s; ip address add %s/24 dev uplink", lan.mtu, lan.ip))
			client.Await(onHostIP(lan.ip))
			backend.Await(node.Ready, addressedIn(lan.ip+"/32"))
			awaitService(n, "at "+lan.ip, func(s *v1.Service) bool {
				return slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(at v1.LoadBalancerIngress) bool { return at.IP == lan.ip })
			})
			awaitAnswerers(n, lan.ip, "backend")
			answersEveryone()
			awaitOutput(t, n, mtus, lan.mtu)
			server.Await(node.Restarted("main", int32(i+1)), node.Ready)
			expectInside(t, server, "main", answers{"echo $HOST_IP": lan.ip})
		}
		expectSamePod(t, client, clientAtFirst)
		expectSamePod(t, once, onceAtFirst)

		// The default route decides, for new pods too. An address that still leads to the host restarts nothing.
		shell(t, `ip link add wan up mtu 1300 type bridge; ip address add 203.0.113.2/25 dev wan
			ip route add default via 203.0.113.126`)
		server.Await(onHostIP("203.0.113.2"))
		awaitOutput(t, n, mtus, "1300")
		late := n.ApplyPod("late", waiter)
		late.Await(node.Ready)
		expectInside(t, late, "main", answers{"cat /sys/class/net/eth0/mtu": "1300"})
		if stops := server.Timeline().Count("main SIGTERM"); stops != 2 {
			t.Errorf("the server was stopped %d times for two lost addresses", stops)
		}
	}, node.Stopped)
}

func TestRunningPodsFollowTheHostsResolvers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		link, dir := n.Dir+"/resolv.conf", n.Dir+"/resolver/run"
		must(t, os.Symlink("resolver/run/resolv.conf", link))
		n.Flags = append(n.Flags, "--resolv-conf="+link)
		n.StartAgent()
		pod, vpn := n.ApplyPod("pod", waiter, func(pod *v1.Pod) { pod.Spec.DNSPolicy = v1.DNSDefault }), n.ApplyPod("vpn", waiter)
		before := pod.Await(node.Ready)
		vpn.Await(node.Ready)
		vpn.Exec("main", "echo nameserver 10.8.0.1 >/etc/resolv.conf")
		inside := fmt.Sprintf("nsenter -a -t %d cat /etc/resolv.conf", pod.PID("main"))
		follows := func(change, want string) {
			t.Helper()
			shell(t, fmt.Sprintf("mkdir -p %s; cd %[1]s; %s", dir, change))
			awaitOutput(t, n, inside, want)
		}
		follows(`printf 'nameserver %s\n' 127.0.0.53 fe80::1%uplink 2001:db8::1 192.0.2.53 >resolv.conf`, "nameserver 192.0.2.53")
		follows("echo nameserver 192.0.2.5 >new; mv new resolv.conf", "nameserver 192.0.2.5")
		follows("echo search lan >>resolv.conf", "search lan nameserver 192.0.2.5")
		n.KillAgent()
		shell(t, "echo nameserver 192.0.2.6 >"+link)
		n.StartAgent()
		awaitOutput(t, n, inside, "nameserver 192.0.2.6")
		follows("echo nameserver 192.0.2.7 >other; ln -sf $PWD/other "+link, "nameserver 192.0.2.7")
		follows("echo nameserver 192.0.2.8 >other", "nameserver 192.0.2.8")
		expectInside(t, vpn, "main", answers{"cat /etc/resolv.conf": "nameserver 10.8.0.1"})
		expectSamePod(t, pod, before)
	}, node.Stopped)
}

// plugInLAN gives the host an address on a new LAN, where a neighbour has the first address.
func plugInLAN(t *testing.T, name, address string) (neighbour string) {
	own := netip.MustParsePrefix(address)
	neighbour = own.Masked().Addr().Next().String()
	shell(t, fmt.Sprintf(`ip netns add %[1]s
		ip link add %[1]s up type veth peer name eth0 netns %[1]s
		ip -n %[1]s address add %[2]s/%[3]d dev eth0; ip -n %[1]s link set eth0 up
		ip address add %[4]s dev %[1]s`, name, neighbour, own.Bits(), own))
	return neighbour
}

// awaitPing waits until the neighbour on a LAN gets an answer from the host.
func awaitPing(t *testing.T, n *node.Node, lan, host string) {
	t.Helper()
	awaitOutput(t, n, fmt.Sprintf("ip netns exec %s busybox ping -c1 -W1 %s >/dev/null && echo yes || echo no", lan, host), "yes")
}

func expectDiagnosis(t *testing.T, n *node.Node, lines ...string) {
	t.Helper()
	report := strings.Join(strings.Fields(n.Try("", append([]string{"doctor"}, n.AgentFlags()...)...).Stdout), " ")
	for _, line := range lines {
		if !strings.Contains(report, line) {
			t.Errorf("the doctor does not say %q: %s", line, report)
		}
	}
}

func TestChosenRangesAreFreeAndKeptUntilALANNeedsThem(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, "ip address add 10.87.5.20/24 dev uplink; ip route add 10.86.9.0/24 via 192.0.2.1")
		n.StartAgent()
		backend := applyBackend(n, "main", 8080)
		first := backend.Await(node.Ready, addressedIn("10.187.0.0/16"))
		web := applyService(n, "web", "ports: [{port: 80, targetPort: http}]")
		expectDiagnosis(t, n, "ok pod-cidr 10.187.0.0/16", "ok service-cidr 10.186.0.0/16")

		// Neither the usual ranges' being free, nor a VPN, nor the record's loss moves them.
		shell(t, `ip address del 10.87.5.20/24 dev uplink; ip route del 10.86.9.0/24
			for net in 0.0.0.0/1 128.0.0.0/1 10.128.0.0/9; do ip route add $net via 192.0.2.1; done`)
		for _, meanwhile := range []string{":", "rm " + n.StateDir + "/cidrs.json"} {
			n.StopAgent()
			shell(t, meanwhile)
			n.StartAgent()
			awaitService(n, "where it was", func(s *v1.Service) bool { return s.Spec.ClusterIP == web.Spec.ClusterIP })
			awaitAnswerers(n, web.Spec.ClusterIP, "main")
			expectSamePod(t, backend, first)
		}
		expectDiagnosis(t, n, "warn pod-cidr 10.187.0.0/16 overlaps the route to 10.128.0.0/9 on uplink")

		gateway := plugInLAN(t, "lan1", "10.187.0.20/16")
		plugInLAN(t, "lan2", "10.186.0.20/16")
		awaitPing(t, n, "lan1", "10.187.0.20")
		awaitPing(t, n, "lan2", "10.186.0.20")
		n.AwaitEvent(node.Name, "CIDRChanged", "The pod-cidr was 10.187.0.0/16, and is now 10.87.0.0/16")
		backend.Await(node.Replacing(first), node.Ready, addressedIn("10.87.0.0/16"))
		web = awaitService(n, "in 10.86.0.0/16", func(s *v1.Service) bool { return strings.HasPrefix(s.Spec.ClusterIP, "10.86.") })
		awaitAnswerers(n, web.Spec.ClusterIP, "main")
		n.Minilet("cordon")
		if shown := node.Get[v1.Node](n, "/api/v1/nodes/"+node.Name); shown.Spec.PodCIDR != "10.87.0.0/16" || shown.Annotations["minilet.dev/service-cidr"] != "10.86.0.0/16" {
			t.Errorf("the Node shows %s and %v", shown.Spec.PodCIDR, shown.Annotations)
		}
		callerIn(n, backend).await("/version", http.StatusOK)
		backend.Exec("main", "wget -qO- http://web && ping -c1 "+gateway)
	}, node.Stopped)
}

func TestConfiguredRangeIsRefusedIfItCollidesAndElseTakesThePodsAlong(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("pod", waiter)
		first := pod.Await(node.Ready, addressedIn("10.87.0.0/16"))
		n.StopAgent()
		shell(t, "ip route add 10.50.3.0/24 via 192.0.2.1")
		for flag, complaint := range map[string]string{
			"pod-cidr":     "192.0.2.0/25 overlaps the address 192.0.2.2/24 of uplink",
			"service-cidr": "10.50.0.0/16 overlaps the route to 10.50.3.0/24 on uplink",
		} {
			n.Flags = []string{"--" + flag + "=" + strings.Fields(complaint)[0]}
			if result := n.Try("", append([]string{"run"}, n.AgentFlags()...)...); result.Code == 0 || !strings.Contains(result.Stderr, flag+": "+complaint) {
				t.Errorf("with %s the agent gives %+v", n.Flags, result)
			}
			expectDiagnosis(t, n, "FAULT "+flag+" "+complaint)
		}
		n.Flags = []string{"--pod-cidr=10.87.0.0/16"}
		n.StartAgent()
		expectSamePod(t, pod, first)

		n.StopAgent()
		n.Flags = []string{"--pod-cidr=10.60.0.0/24"}
		n.StartAgent()
		pod.Await(node.Replacing(first), node.Ready, addressedIn("10.60.0.0/24"))
		outside := plugInLAN(t, "outside", "198.51.100.2/24")
		pod.Exec("main", "ping -c1 "+outside)

		// A LAN that comes later has the range for as long as it needs it.
		plugInLAN(t, "lan", "10.60.0.20/24")
		n.AwaitEvent(node.Name, "CIDROverlap", "10.60.0.0/24 overlaps the address 10.60.0.20/24 of lan")
		awaitPing(t, n, "lan", "10.60.0.20")
		late := n.ApplyPod("late", waiter)
		late.Await(node.Condition{What: "told why it waits", Holds: func(pod *v1.Pod) bool { return strings.Contains(pod.Status.Message, "10.60.0.20/24 of lan") }})
		shell(t, "ip link del lan")
		late.Await(node.Ready)
		pod.Exec("main", "ping -c1 "+outside)
	})
}
