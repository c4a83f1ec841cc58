//go:build privileged

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	nodeIPv6, neighbourIPv6 = "2001:db8::2", "2001:db8::9"
	ipv6PodRange            = "fd00:87::/48"
)

func TestIPv6OnlyNodeTakesOneFlag(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		plugInDualStackLAN(t)
		n.StartAgent()
		expectDiagnosis(t, n, "ok pod-cidr "+ipv6PodRange, "ok service-cidr fd00:10:86::/112")
		expectWorkingNetwork(t, n, ipfamily.Addrs{netip.MustParseAddr(nodeIPv6)})

		n.StopAgent()
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if left := shell(t, "ip -6 route show table all; nft list ruleset; grep -H 1 /proc/sys/net/ipv6/conf/all/forwarding || :"); strings.Contains(left, "fd00") || strings.Contains(left, "forwarding") {
			t.Errorf("after reset there is:\n%s", left)
		}
	}, node.Stopped, node.Flags("--pod-cidr="+ipv6PodRange))
}

func TestRunningNodeBecomesDualStack(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		plugInDualStackLAN(t)
		n.StartAgent()
		old := n.ApplyPod("old", waiter)
		before, single := old.Await(node.Ready), applyService(n, "single", "ports: [{port: 80, targetPort: http}]")
		n.StopAgent()
		n.Flags = append(n.Flags, "--pod-cidr=10.87.0.0/16,"+ipv6PodRange)
		n.StartAgent()

		expectWorkingNetwork(t, n, ipfamily.Addrs{netip.MustParseAddr(testhost.NodeIP), netip.MustParseAddr(nodeIPv6)})
		expectSamePod(t, old, before)
		if now := node.Get[v1.Service](n, "/api/v1/namespaces/default/services/single"); !slices.Equal(now.Spec.ClusterIPs, single.Spec.ClusterIPs) {
			t.Errorf("a Service had %v, and has %v", single.Spec.ClusterIPs, now.Spec.ClusterIPs)
		}
		awaitFetch(n, fromPod(n, old), "single", "main")
	}, node.Stopped)
}

// plugInDualStackLAN gives the host an IPv6 address, and a neighbour that sends everything through it.
func plugInDualStackLAN(t *testing.T) {
	shell(t, `ip address add `+nodeIPv6+`/64 dev uplink nodad
		ip netns add outside
		ip link add outside type veth peer name eth0 netns outside
		ip link set outside master uplink up
		ip -n outside link set eth0 up
		ip -n outside address add 192.0.2.9/24 dev eth0
		ip -n outside address add `+neighbourIPv6+`/64 dev eth0 nodad
		ip -n outside route add default via `+testhost.NodeIP+`
		ip -n outside route add default via `+nodeIPv6)
}

// A fetcher returns the first line of a page, or "" if none comes in a second.
type fetcher func(address string) string

func firstLine(text string) string { line, _, _ := strings.Cut(text, "\n"); return line }

func fromPod(n *node.Node, pod *node.Pod) fetcher {
	return func(address string) string {
		return firstLine(n.Try("", "exec", pod.Name, "--", "timeout", "1", "wget", "-qO-", "http://"+address).Stdout)
	}
}

func runningWith(prefix ...string) fetcher {
	return func(address string) string {
		command := slices.Concat(prefix, []string{"timeout", "1", "busybox", "wget", "-qO-", "http://" + address})
		page, _ := exec.Command(command[0], command[1:]...).Output()
		return firstLine(string(page))
	}
}

var fromHost, fromNeighbour = runningWith(), runningWith("ip", "netns", "exec", "outside")

func awaitFetch(n *node.Node, fetch fetcher, address, want string) {
	n.Eventually(func() error {
		if got := fetch(address); got != want {
			return fmt.Errorf("%s is answered by %q, not %q", address, got, want)
		}
		return nil
	})
}

func withPort(address netip.Addr, port int) string {
	return netip.AddrPortFrom(address, uint16(port)).String()
}

func parseAddresses(texts ...string) (all ipfamily.Addrs) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// familyStory is a backend behind a Service, and a client, on a node with these addresses.
type familyStory struct {
	t                       *testing.T
	n                       *node.Node
	backend, client         *node.Pod
	nodeIPs, podIPs, webIPs ipfamily.Addrs
}

func expectWorkingNetwork(t *testing.T, n *node.Node, nodeIPs ipfamily.Addrs) {
	s := familyStory{t: t, n: n, nodeIPs: nodeIPs}
	s.backend = applyBackend(n, "main", 8080, func(pod *v1.Pod) { pod.Spec.Containers[0].Ports[0].HostPort = 8088 })
	s.client = n.ApplyPod("client", `
		containers:
		- name: main
		  args: [wait]
		  env:
		  - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
		  - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}`)
	s.webIPs = parseAddresses(applyService(n, "web",
		"type: LoadBalancer, ipFamilyPolicy: PreferDualStack, ports: [{port: 81, targetPort: http, nodePort: 30080}]").Spec.ClusterIPs...)
	for _, ip := range s.backend.Await(node.Ready).Status.PodIPs {
		s.podIPs = append(s.podIPs, netip.MustParseAddr(ip.IP))
	}
	s.client.Await(node.Ready)
	if want := nodeIPs.Families(); !slices.Equal(s.podIPs.Families(), want) || !slices.Equal(s.webIPs.Families(), want) {
		t.Fatalf("on a node with %s, a pod has %s and a Service %s", nodeIPs, s.podIPs, s.webIPs)
	}
	s.expectObjects()
	s.expectTraffic()
	s.expectNamesAndAPI()
	s.expectHostNetwork()
	s.expectIngress()
	s.expectPolicy()
}

func (s familyStory) expectObjects() {
	shown := node.Get[v1.Node](s.n, "/api/v1/nodes/"+node.Name)
	for i, address := range s.nodeIPs {
		if shown.Status.Addresses[i].Address != address.String() || !netip.MustParsePrefix(shown.Spec.PodCIDRs[i]).Contains(s.podIPs[i]) {
			s.t.Errorf("the Node shows %v and %v", shown.Status.Addresses, shown.Spec.PodCIDRs)
		}
	}
	awaitService(s.n, "at "+s.nodeIPs.String(), func(web *v1.Service) bool {
		return slices.EqualFunc(web.Status.LoadBalancer.Ingress, s.nodeIPs.Strings(), func(in v1.LoadBalancerIngress, ip string) bool { return in.IP == ip })
	})
	node.Await(s.n, "/apis/discovery.k8s.io/v1/endpointslices", "a slice of each family", func(all []*discoveryv1.EndpointSlice) bool {
		found := 0
		for _, slice := range all {
			if slice.Labels[discoveryv1.LabelServiceName] == "web" && slice.Endpoints[0].Addresses[0] == s.podIPs.Of(v1.IPFamily(slice.AddressType)).String() {
				found++
			}
		}
		return found == len(s.podIPs)
	})
	const own = `echo $(grep -w client /etc/hosts | cut -f1) | tr ' ' ,`
	got := strings.Fields(s.client.Exec("main", "echo $HOST_IPS $POD_IPS; "+own))
	if got[0] != s.nodeIPs.String() || got[1] != got[2] || strings.Count(got[1], ",") != len(s.nodeIPs)-1 {
		s.t.Errorf("the client's hostIPs, podIPs and own addresses in /etc/hosts are %q", got)
	}
}

func (s familyStory) expectTraffic() {
	for i, nodeIP := range s.nodeIPs {
		inside := []string{withPort(s.podIPs[i], 8080), withPort(s.webIPs[i], 81)}
		published := []string{withPort(nodeIP, 8088), withPort(nodeIP, 30080), withPort(nodeIP, 81)}
		for _, address := range slices.Concat(inside, published) {
			awaitFetch(s.n, fromPod(s.n, s.client), address, "main")
			awaitFetch(s.n, fromPod(s.n, s.backend), address, "main")
			awaitFetch(s.n, fromHost, address, "main")
		}
		for _, address := range published {
			awaitFetch(s.n, fromNeighbour, address, "main")
		}
		for _, address := range inside {
			if nodeIP.Is6() && fromNeighbour(address) != "" {
				s.t.Errorf("a neighbour reaches %s", address)
			}
		}
	}
	s.client.Exec("main", "ping -c1 "+neighbourIPv6)
}

func (s familyStory) expectNamesAndAPI() {
	for _, address := range s.webIPs {
		kind := map[v1.IPFamily]string{v1.IPv4Protocol: "A", v1.IPv6Protocol: "AAAA"}[ipfamily.Of(address)]
		if got := s.client.Exec("main", "nslookup -type="+kind+" web.default.svc.cluster.local"); !strings.Contains(got, "Address: "+address.String()) {
			s.t.Errorf("the %s record is not %s:\n%s", kind, address, got)
		}
	}
	awaitFetch(s.n, fromPod(s.n, s.client), "web:81", "main")
	caller := callerIn(s.n, s.client)
	caller.await("/version", http.StatusOK)
	if host, _, _ := net.SplitHostPort(caller.address); ipfamily.Of(netip.MustParseAddr(host)) != s.nodeIPs.Families()[0] {
		s.t.Errorf("the API is at %s", caller.address)
	}
}

func (s familyStory) expectHostNetwork() {
	s.n.ApplyPod("outer", `{hostNetwork: true, containers: [{name: outer, args: [http=8090, wait]}]}`,
		func(pod *v1.Pod) { pod.Labels = map[string]string{"app": "outer"} }).Await(node.Ready)
	service := node.Send[v1.Service](s.n, http.MethodPost, "/api/v1/namespaces/default/services",
		"{metadata: {name: outer}, spec: {selector: {app: outer}, ipFamilyPolicy: PreferDualStack, ports: [{port: 80, targetPort: 8090}]}}", http.StatusCreated)
	for _, address := range parseAddresses(service.Spec.ClusterIPs...) {
		awaitFetch(s.n, fromPod(s.n, s.client), withPort(address, 80), "outer")
	}
}

func (s familyStory) expectIngress() {
	s.n.Apply("ingress.yaml", `{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {defaultBackend: {service: {name: web, port: {number: 81}}}}}`)
	for _, address := range s.nodeIPs {
		awaitFetch(s.n, fromNeighbour, withPort(address, 80), "main")
		awaitFetch(s.n, fromPod(s.n, s.client), withPort(address, 80), "main")
	}
}

// expectPolicy first shuts out the client, and then the neighbour. Only a client that keeps its address can be let in.
func (s familyStory) expectPolicy() {
	allow := func(from string) {
		s.n.Apply("policy.yaml", `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web},
			spec: {podSelector: {matchLabels: {app: web}}, ingress: [{from: [`+from+`]}]}}`)
	}
	nodePort, clusterIP := withPort(s.nodeIPs.Of(v1.IPv6Protocol), 30080), withPort(s.webIPs.Of(v1.IPv6Protocol), 81)
	allow("{ipBlock: {cidr: '" + neighbourIPv6 + "/128'}}")
	awaitFetch(s.n, fromPod(s.n, s.client), clusterIP, "")
	awaitFetch(s.n, fromNeighbour, nodePort, "main")
	allow("{podSelector: {}}")
	shell(s.t, "ip neighbour flush dev minilet0")
	awaitFetch(s.n, fromPod(s.n, s.client), clusterIP, "main")
	awaitFetch(s.n, fromNeighbour, nodePort, "")
}
