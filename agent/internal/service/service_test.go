package service

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
)

var (
	testCIDR   = netip.MustParsePrefix("10.86.0.0/29")
	testCIDRs  = ipfamily.Prefixes{testCIDR}
	testNodeIP = netip.MustParseAddr("192.0.2.2")
	testSite   = site{nodeIPs: ipfamily.Addrs{testNodeIP}}
	dawn       = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

func newService(name string, edits ...func(*v1.ServiceSpec)) *v1.Service {
	s := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: v1.ServiceSpec{
		Type: v1.ServiceTypeClusterIP, Selector: map[string]string{"app": "web"},
		Ports: []v1.ServicePort{{Port: 80, Protocol: v1.ProtocolTCP, TargetPort: intstr.FromString("http")}},
	}}
	for _, edit := range edits {
		edit(&s.Spec)
	}
	return s
}

func withType(kind v1.ServiceType) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.Type = kind }
}
func withIP(ip string) func(*v1.ServiceSpec) { return func(s *v1.ServiceSpec) { s.ClusterIP = ip } }

func newPod(n int, port int32, edits ...func(*v1.Pod)) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", UID: types.UID(fmt.Sprint(n)), Labels: map[string]string{"app": "web"}},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Ports: []v1.ContainerPort{{Name: "http", ContainerPort: port, Protocol: v1.ProtocolTCP}}}}},
		Status: v1.PodStatus{
			PodIPs:     []v1.PodIP{{IP: fmt.Sprint("10.87.0.", n)}},
			Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
		},
	}
	for _, edit := range edits {
		edit(pod)
	}
	return pod
}

func viewsOf(pods []*v1.Pod, services ...*v1.Service) []view {
	allocated, _ := allocate(services, nil, testCIDRs, dawn)
	return resolve(services, allocated, pods, nil)
}

func TestOnlyReadyPodsOfTheServiceGetTraffic(t *testing.T) {
	unready := func(p *v1.Pod) { p.Status.Conditions = nil }
	pods := []*v1.Pod{
		newPod(1, 8080), newPod(2, 9090), newPod(3, 80, unready),
		newPod(4, 80, func(p *v1.Pod) { p.DeletionTimestamp = &metav1.Time{} }),
		newPod(5, 80, func(p *v1.Pod) { p.Namespace = "other" }),
		newPod(6, 80, func(p *v1.Pod) { p.Labels = nil }),
		newPod(7, 80, func(p *v1.Pod) { p.Spec.Containers = nil }),
		newPod(8, 80, func(p *v1.Pod) { p.Status.PodIPs = nil }),
	}
	for want, service := range map[string]*v1.Service{
		"[10.87.0.1:8080 10.87.0.2:9090]":              newService("web"),
		"[10.87.0.1:8080 10.87.0.2:9090 10.87.0.3:80]": newService("web", func(s *v1.ServiceSpec) { s.PublishNotReadyAddresses = true }),
		"[]": newService("web", func(s *v1.ServiceSpec) { s.Selector = nil }),
	} {
		routes, _ := planRoutes(viewsOf(pods, service), testSite)
		var got []netip.AddrPort
		for _, b := range routes[0].backends {
			got = append(got, b.address)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("traffic goes to %v, not %s", got, want)
		}
	}
}

func TestStoppingPodKeepsTheHostsPortOnlyForItsHook(t *testing.T) {
	for want, hooks := range map[types.UID]*v1.Lifecycle{"1": {PreStop: &v1.LifecycleHandler{}}, "2": nil} {
		old := newPod(1, 80, func(p *v1.Pod) {
			p.DeletionTimestamp, p.Spec.HostNetwork, p.Spec.Containers[0].Lifecycle = &metav1.Time{}, true, hooks
			p.Status.PodIPs = []v1.PodIP{{IP: testNodeIP.String()}}
		})
		routes, _ := planRoutes(viewsOf([]*v1.Pod{old, newPod(2, 80)}, newService("web", withType(v1.ServiceTypeLoadBalancer))), testSite)
		clusterIP, balancer := routes[0], routes[1]
		if clusterIP.leadsTo("1") || len(balancer.backends) != 1 || !balancer.leadsTo(want) {
			t.Errorf("with the hooks %v, the cluster IP leads to %v, and the node's address to %v", hooks, clusterIP.backends, balancer.backends)
		}
	}
}

func TestSecondLoadBalancerOnAPortIsToldWhoHasIt(t *testing.T) {
	views := viewsOf(nil, newService("first", balanced), newService("second", balanced))
	routes, clashes := planRoutes(views, testSite)
	if len(routes) != 5 || len(clashes) != 1 || !strings.Contains(clashes[0].message, "taken by Service shop/first") {
		t.Errorf("the routes are %v, and the clashes %v", routes, clashes)
	}
	first, second := views[0].ingress(routes, testSite), views[1].ingress(routes, testSite)
	if len(first) != 1 || first[0].IP != testNodeIP.String() || second != nil {
		t.Errorf("they answer on %v and %v", first, second)
	}
}

func TestLoadBalancerShowsTheNodesAddressThoughItIsAnExternalIPToo(t *testing.T) {
	views := viewsOf(nil, newService("web", withType(v1.ServiceTypeLoadBalancer), func(s *v1.ServiceSpec) { s.ExternalIPs = []string{testNodeIP.String()} }))
	routes, _ := planRoutes(views, testSite)
	if got := views[0].ingress(routes, testSite); len(got) != 1 || got[0].IP != testNodeIP.String() {
		t.Errorf("it answers on %v", got)
	}
}

func TestEndpointSlicesHaveValidNamesOfTheirOwn(t *testing.T) {
	onPorts := func(numbers ...int32) func(*v1.ServiceSpec) {
		return func(s *v1.ServiceSpec) {
			s.Ports = nil
			for _, number := range numbers {
				s.Ports = append(s.Ports, v1.ServicePort{Name: fmt.Sprint("p", number), Port: number, TargetPort: intstr.FromInt32(number)})
			}
		}
	}
	var many []int32
	for i := range int32(100) {
		many = append(many, 30000+i)
	}
	names := map[string]bool{}
	for _, v := range viewsOf([]*v1.Pod{newPod(1, 80), newPod(2, 81)},
		newService("a", onPorts(80, 81)), newService("a-80", onPorts(81)), newService("many", onPorts(many...)), newService("named")) {
		for _, slice := range v.endpointSlices() {
			names[slice.Name] = true
			if faults := validation.IsDNS1123Subdomain(slice.Name); len(faults) > 0 {
				t.Errorf("%s: %v", slice.Name, faults)
			}
		}
	}
	if len(names) != 5 {
		t.Errorf("five slices have the names %v", names)
	}
}

// Services come and go at random in a range of six addresses, through the store, and some name what they want.
func TestAddressesAndPortsAreUniqueAndStay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	objects := store.New(slog.New(slog.DiscardHandler), "node")
	declared := map[string]*v1.Service{}
	var last allocations
	for step := range 200 {
		if name := fmt.Sprint("s", random.IntN(12)); declared[name] != nil {
			storetest.Remove(t, objects, declared[name])
			delete(declared, name)
		} else {
			if declared[name] = newService(name, withType(v1.ServiceTypeNodePort)); random.IntN(3) == 0 {
				declared[name].Spec.ClusterIP, declared[name].Spec.Ports[0].NodePort = fmt.Sprint("10.86.0.", 1+random.IntN(6)), 30000+random.Int32N(3)
			}
			storetest.Declare(t, objects, declared[name])
		}
		before := readServices(objects)
		allocated, faults := allocate(before.services, before.held, testCIDRs, dawn.Add(time.Duration(step)))
		taken := map[string]bool{}
		for _, s := range declared {
			has, had := allocated.of(s), last.of(s)
			if had.ClusterIPs.Primary().IsValid() && has.ClusterIPs.Primary() != had.ClusterIPs.Primary() || had.NodePorts[""] != 0 && has.NodePorts[""] != had.NodePorts[""] {
				t.Fatalf("%s had %v, and has %v", s.Name, had, has)
			}
			told := slices.ContainsFunc(faults, func(f fault) bool { return f.service.Name == s.Name })
			if whole := has.ClusterIPs.Primary().IsValid() && has.NodePorts[""] != 0; whole == told {
				t.Fatalf("%s has %v, and the faults are %v", s.Name, has, faults)
			}
			for _, holding := range []string{has.ClusterIPs.Primary().String(), fmt.Sprint(has.NodePorts[""])} {
				if taken[holding] && holding != "invalid IP" && holding != "0" || holding == "10.86.0.0" || holding == "10.86.0.7" {
					t.Fatalf("%s has %s among %v", s.Name, holding, allocated)
				}
				taken[holding] = true
			}
		}
		last = allocated
		if err := objects.Stage(func(tx *store.Tx) error { return setStates(tx, before, allocated) }); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNodePortOutlastsItsPortsRenaming(t *testing.T) {
	withPorts := func(ports ...v1.ServicePort) []*v1.Service {
		return []*v1.Service{newService("web", withType(v1.ServiceTypeNodePort), func(s *v1.ServiceSpec) { s.Ports = ports })}
	}
	held, _ := allocate(withPorts(v1.ServicePort{Port: 80}), nil, testCIDRs, dawn)
	want := held["shop/web"].NodePorts[""]
	for _, ports := range [][]v1.ServicePort{
		{{Name: "admin", Port: 81}, {Name: "http", Port: 80}}, // a second port makes the first need a name
		{{Name: "other", Port: 80}, {Name: "http", Port: 8080}},
	} {
		if held, _ = allocate(withPorts(ports...), held, testCIDRs, dawn); held["shop/web"].NodePorts["http"] != want {
			t.Fatalf("the node port was %d, and with %v there are %v", want, ports, held["shop/web"].NodePorts)
		}
	}
}
