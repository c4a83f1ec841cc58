//go:build privileged

package faults

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/names"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	nameServer    = "10.86.0.10:53"
	nodeIPv6      = "2001:db8::2"
	firstNodePort = 30080
	udpPort       = 7000
	// lanAddressStem is a site's address on the host's subnet, less its last digit.
	lanAddressStem = "192.0.2.5"
)

// podRanges are so small that an address soon goes to another pod, and that a client can try them all.
var podRanges = []netip.Prefix{netip.MustParsePrefix("10.87.0.0/28"), netip.MustParsePrefix("fd00:10:87::/124")}

// A site is a dual-stack Service with a node port, one with an address on the LAN, and an Ingress. Its pods begin each answer with its name.
type site struct {
	name     string
	nodePort int
	// clusterIPs are those that it was made with, and empty while there is no such site.
	clusterIPs []string
	version    int
}

// traffic makes sites come, change and go behind a policy that lets only friends in.
type traffic struct {
	api     api
	killer  *killer
	anchor  *site // It has no policy, and no kill concerns its pod.
	sites   []*site
	changes int
	passer  string
	// outages is odd from the kill of the traffic process until it answers again.
	outages atomic.Int64
	answers atomic.Int64
}

func TestKillsAmidTraffic(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		must(t, exec.Command("ip", "address", "add", nodeIPv6+"/64", "dev", "uplink", "nodad").Run())
		n.StartAgent()
		anchor := n.ApplyPod("shop/anchor", fmt.Sprintf("containers: [{name: anchor, args: [http=80, udp=%d, wait]}]", udpPort), withOwnShim,
			func(pod *v1.Pod) { pod.Labels = map[string]string{"app": "anchor", "role": "friend"} })
		stranger := n.ApplyPod("stranger", waiter, withOwnShim)
		k := &killer{t: t, n: n, random: seeded(t), spared: []*node.Pod{anchor, stranger},
			victims: []victim{aShim, aShim, theAgent, theAgent, containerd, agentAndRuntime, recoveringAgent, trafficProcess, trafficProcess, agentAndTraffic}}
		tr := &traffic{api: api{t, n, socketClient(n), "shop"}, killer: k, anchor: &site{name: "anchor", nodePort: firstNodePort}}
		anchor.Await(node.Ready)
		stranger.Await(node.Ready)
		tr.begin()
		friend := anchor.PID("anchor")
		stopVisits, stopProbes := tr.keepVisiting(), tr.keepProbingFrom(stranger.PID("main"))
		defer stopVisits()
		defer stopProbes()
		k.campaign(setting(t, "KILLS")/2, tr.change, tr.strike, func() { tr.settle(friend) })
		stopVisits()
		stopProbes()
		t.Logf("checked: %d answers came from the right site, and none of the anchor's failed but while the traffic process was down", tr.answers.Load())
		t.Log("checked: in either family, no stranger reached a guarded pod, and a friend reached them all")
		anchor.Remove()
		anchor.AwaitGone()
		tr.api.removeNamespace()
		clearAndExpectNoLeak(t, n)
		n.Eventually(func() error {
			if routes, err := exec.Command("ip", "route", "show", "table", "all").Output(); err != nil || strings.Contains(string(routes), lanAddressStem) {
				return errors.Join(fmt.Errorf("the host keeps an address of a Service:\n%s", routes), err)
			}
			return nil
		})
	}, node.Stopped, node.Flags(fmt.Sprintf("--pod-cidr=%s,%s", podRanges[0], podRanges[1])))
}

func (tr *traffic) begin() {
	tr.changePolicy()
	tr.api.apply(serviceKind, "guarded", "selector: {tier: guarded}, ports: [{port: 80}]")
	tr.publish(tr.anchor)
	for i := range 2 {
		tr.sites = append(tr.sites, &site{name: fmt.Sprint("site-", i), nodePort: firstNodePort + 1 + i})
		tr.rollOut(tr.sites[i])
	}
	tr.api.n.Eventually(func() error { return tr.mismatch(tr.anchor) })
	tr.replacePasser("friend") // Its mark shows that a stranger's would be seen.
	tr.api.n.Eventually(func() error {
		if !tr.reachedBy("friend") {
			return errors.New("no guarded pod has noted a friend's call")
		}
		return nil
	})
}

func (tr *traffic) change() {
	tr.changes++
	s := tr.sites[tr.killer.random.IntN(len(tr.sites))]
	switch choice := tr.killer.random.IntN(8); {
	case choice < 3:
		tr.rollOut(s)
	case choice < 4:
		for _, k := range []kind{deploymentKind, serviceKind, ingressKind} {
			tr.api.remove(k, s.name)
		}
		tr.api.remove(serviceKind, s.name+"-lan")
		s.clusterIPs = nil
	case choice < 5:
		tr.changePolicy()
	default:
		tr.replacePasser([]string{"friend", "stranger"}[tr.killer.random.IntN(2)])
	}
}

func (tr *traffic) changePolicy() {
	tr.api.apply(policyKind, "guard", fmt.Sprintf(`podSelector: {matchLabels: {tier: guarded}},
		ingress: [{from: [{podSelector: {matchLabels: {role: friend}}}, {ipBlock: {cidr: 198.51.100.%d/32}}]}]`, tr.changes%256))
}

func (tr *traffic) publish(s *site) {
	tr.api.apply(serviceKind, s.name, fmt.Sprintf("type: NodePort, ipFamilyPolicy: RequireDualStack, selector: {app: %s}, ports: [{name: v%d, port: 80, nodePort: %d}]",
		s.name, s.version, s.nodePort))
	tr.api.apply(serviceKind, s.name+"-lan", fmt.Sprintf("type: LoadBalancer, loadBalancerIP: %s, allocateLoadBalancerNodePorts: false, selector: {app: %s}, ports: [{port: 80}]",
		s.lanAddress(), s.name))
	tr.api.apply(ingressKind, s.name, ingressTo(s.name))
	if s.clusterIPs == nil {
		s.clusterIPs = node.Get[v1.Service](tr.api.n, tr.api.path(serviceKind, s.name)).Spec.ClusterIPs
	}
}

func (tr *traffic) rollOut(s *site) {
	s.version = tr.changes
	tr.publish(s)
	tr.api.apply(deploymentKind, s.name, selecting(s.name, "tier: guarded",
		tr.api.podSpec(fmt.Sprintf("exec /testapp %s/%d http=80 udp=%d wait", s.name, s.version, udpPort), "")))
}

// replacePasser has a friend or a stranger call the guarded pods from its first moment. A pod that it reaches notes its role.
func (tr *traffic) replacePasser(role string) {
	if tr.passer != "" {
		tr.api.remove(podKind, tr.passer)
	}
	tr.passer = fmt.Sprint(role, "-", tr.changes)
	script := "trap exit TERM; while :; do timeout 1 wget -qO- http://$GUARDED_SERVICE_HOST/?mark=" + role + " & sleep 1 & wait; done"
	tr.api.expectSuccess(tr.api.tryApply(podKind, tr.passer, "labels: {role: "+role+"}", "spec: {"+tr.api.podSpec(script, "")+"}"))
}

// reachedBy says whether a guarded pod has noted a call from a passer of that role.
func (tr *traffic) reachedBy(role string) bool {
	return slices.ContainsFunc(tr.api.timeline(), func(mark node.Mark) bool { return strings.HasSuffix(mark.Event, " "+role) })
}

func (tr *traffic) strike(v victim) {
	if v == trafficProcess || v == agentAndTraffic {
		tr.outages.Add(1)
		defer tr.outages.Add(1)
		defer tr.api.n.Eventually(func() error { return tr.mismatch(tr.anchor) })
	}
	tr.killer.strike(v)
}

// visit asks an address, on a new connection, for a site's page.
func (s *site) visit(address string, port int, timeout time.Duration) answer {
	request, _ := http.NewRequest(http.MethodGet, "http://"+net.JoinHostPort(address, fmt.Sprint(port)), nil)
	request.Host = s.name + ".test"
	return roundTrip(&http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true}}, request)
}

// A way leads from the host to a site.
type way struct {
	address string
	port    int
}

func (w way) isIngress() bool {
	return w.port == 80 && (w.address == testhost.NodeIP || w.address == nodeIPv6)
}

func (s *site) publishedWays() []way {
	return []way{{testhost.NodeIP, s.nodePort}, {nodeIPv6, s.nodePort}, {testhost.NodeIP, 80}, {nodeIPv6, 80}}
}

func (s *site) ways() []way {
	all := s.publishedWays()
	for _, address := range s.clusterIPs {
		all = append(all, way{address, 80})
	}
	if s.clusterIPs != nil {
		all = append(all, way{s.lanAddress(), 80})
	}
	return all
}

func (s *site) lanAddress() string { return fmt.Sprint(lanAddressStem, s.nodePort-firstNodePort) }

func (s *site) lookUp() error {
	for i, kind := range []string{"A", "AAAA"} {
		want := "NXDOMAIN"
		if s.clusterIPs != nil {
			want = "NOERROR, " + kind + " " + s.clusterIPs[i]
		}
		response, err := names.Ask("udp", nameServer, names.Query(s.name+".shop.svc.cluster.local "+kind))
		if err != nil {
			return err
		}
		if got := names.Spell(response); got != want {
			return fmt.Errorf("%s is %s, want %s", s.name, got, want)
		}
	}
	return nil
}

// mismatch says how what a client finds differs from the site's last version, or from its absence.
func (tr *traffic) mismatch(s *site) error {
	page := fmt.Sprintf("%s/%d\n", s.name, s.version)
	if s == tr.anchor {
		page = "anchor\n"
	}
	for _, w := range s.ways() {
		got := s.visit(w.address, w.port, 2*time.Second)
		switch {
		case s.clusterIPs != nil && strings.HasPrefix(got.body, page):
		case s.clusterIPs == nil && w.isIngress() && got.status == http.StatusNotFound:
		case s.clusterIPs == nil && !w.isIngress() && strings.Contains(got.body, "refused"):
		default:
			return fmt.Errorf("%+v answers at %v with %+v", *s, w, got)
		}
	}
	return s.lookUp()
}

// keepVisiting expects the anchor to answer always, and the other sites, if they do, with their own pages.
func (tr *traffic) keepVisiting() (stop func()) {
	const pause = 100 * time.Millisecond
	t := tr.api.t
	unlessInAnOutage := func(try func() error) func() error {
		return func() error {
			before := tr.outages.Load()
			if err := try(); before%2 == 0 && before == tr.outages.Load() {
				return err
			}
			return nil
		}
	}
	stops := []func(){repeat(t, pause, unlessInAnOutage(tr.anchor.lookUp))}
	for _, w := range tr.anchor.ways() {
		visit := func() error {
			if got := tr.anchor.visit(w.address, w.port, testhost.Patience); !strings.HasPrefix(got.body, "anchor\n") {
				return fmt.Errorf("the anchor answers at %v with %+v", w, got)
			}
			tr.answers.Add(1)
			return nil
		}
		if w.isIngress() {
			visit = unlessInAnOutage(visit)
		}
		stops = append(stops, repeat(t, pause, visit))
	}
	for _, s := range tr.sites {
		for _, w := range s.publishedWays() {
			stops = append(stops, repeat(t, 2*pause, func() error {
				if got := s.visit(w.address, w.port, time.Second); got.acknowledged() {
					if tr.answers.Add(1); !strings.HasPrefix(got.body, s.name+"/") {
						return fmt.Errorf("%s answers at %v with %q", s.name, w, got.body)
					}
				}
				return nil
			}))
		}
	}
	return all(stops)
}

func all(stops []func()) func() {
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// dialFrom opens a UDP socket in the network of a process.
func dialFrom(t *testing.T, pid int, address netip.Addr) (conn net.Conn) {
	var dialing sync.WaitGroup
	var err error
	dialing.Go(func() {
		runtime.LockOSThread() // for good, so that the thread ends here
		var inside netns.NsHandle
		if inside, err = netns.GetFromPid(pid); err != nil {
			return
		}
		if err = errors.Join(netns.Set(inside), inside.Close()); err == nil {
			conn, err = net.Dial("udp", netip.AddrPortFrom(address, udpPort).String())
		}
	})
	dialing.Wait()
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// probe sends a datagram, and returns an answer to it or to an earlier one, or "".
func probe(conn net.Conn, wait time.Duration) string {
	reply := make([]byte, 100)
	_ = conn.SetDeadline(time.Now().Add(wait))
	_, _ = conn.Write([]byte{0}) // Most addresses have no pod.
	length, _ := conn.Read(reply)
	return string(reply[:length])
}

// keepProbingFrom has a stranger call every address that a pod can have, and so each pod from its first moment. Only the
// anchor may answer, which shows that an answer would be heard.
func (tr *traffic) keepProbingFrom(stranger int) (stop func()) {
	var stops []func()
	for _, podRange := range podRanges {
		var heard atomic.Bool
		for address := podRange.Addr().Next().Next(); podRange.Contains(address.Next()) || address.Is6() && podRange.Contains(address); address = address.Next() {
			conn := dialFrom(tr.api.t, stranger, address)
			stops = append(stops, repeat(tr.api.t, 25*time.Millisecond, func() error {
				switch reply := probe(conn, 10*time.Millisecond); reply {
				case "anchor":
					heard.Store(true)
				case "":
				default:
					return fmt.Errorf("%s has answered a stranger at %s", reply, address)
				}
				return nil
			}))
		}
		tr.api.n.Eventually(func() error {
			if !heard.Load() {
				return fmt.Errorf("the stranger does not hear the anchor in %s", podRange)
			}
			return nil
		})
	}
	return all(stops)
}

func (tr *traffic) settle(friend int) {
	t, n := tr.api.t, tr.api.n
	var guarded []v1.Pod
	n.Eventually(func() error {
		guarded = node.Get[v1.PodList](n, tr.api.path(podKind, "")+"?labelSelector=tier=guarded").Items
		present := slices.DeleteFunc(slices.Clone(tr.sites), func(s *site) bool { return s.clusterIPs == nil })
		if len(guarded) != len(present) || slices.ContainsFunc(guarded, func(pod v1.Pod) bool { return !node.Ready.Holds(&pod) || len(pod.Status.PodIPs) != 2 }) {
			return fmt.Errorf("the sites have not settled:\n%s", n.Minilet("get", "pods", "-A"))
		}
		return errors.Join(tr.mismatch(tr.sites[0]), tr.mismatch(tr.sites[1]))
	})
	for _, pod := range guarded {
		for _, address := range pod.Status.PodIPs {
			conn := dialFrom(t, friend, netip.MustParseAddr(address.IP))
			n.Eventually(func() error {
				if reply := probe(conn, time.Second); !strings.HasPrefix(reply, pod.Labels["app"]+"/") {
					return fmt.Errorf("%s answers a friend at %s with %q", pod.Name, address.IP, reply)
				}
				return nil
			})
		}
	}
	if tr.reachedBy("stranger") {
		t.Fatalf("a new pod has got past the policy:\n%v", tr.api.timeline())
	}
	expectNoAddressTwice(t, n)
}
