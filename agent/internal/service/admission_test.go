package service

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
)

func withNodePort(number int32) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.Type, s.Ports[0].NodePort = v1.ServiceTypeNodePort, number }
}

func TestRequestForWhatCannotBeHadIsRefusedButAFileWaits(t *testing.T) {
	s := store.New(slog.New(slog.DiscardHandler), "node")
	New(Config{CIDRs: testCIDRs, Store: s})
	first := newService("first", withIP("10.86.0.5"), withNodePort(30080))
	storetest.Declare(t, s, first)
	for _, test := range []struct {
		edit  func(*v1.ServiceSpec)
		field string
	}{
		{withIP("10.86.0.5"), "spec.clusterIPs"},
		{withIP("10.86.0.7"), "spec.clusterIPs"},
		{withIP("10.99.0.1"), "spec.clusterIPs"},
		{withNodePort(30080), "spec.ports[0].nodePort"},
	} {
		err := s.Update(func(tx *store.Tx) error { return tx.Put(store.API, newService("second", test.edit)) })
		if cause, ok := errors.AsType[*field.Error](err); !ok || cause.Field != test.field || len(s.Services.List("")) != 1 {
			t.Errorf("got %v, and want an error at %s", err, test.field)
		}
	}
	storetest.Declare(t, s, newService("second", withNodePort(30080)))
	if second, _ := s.Services.Get("shop", "second"); second.Spec.ClusterIP == "" || second.Spec.Ports[0].NodePort != 0 {
		t.Errorf("beside the first, a file's Service is served as %v", &second.Spec)
	}
	storetest.Remove(t, s, first)
	if second, _ := s.Services.Get("shop", "second"); second.Spec.Ports[0].NodePort != 30080 {
		t.Errorf("after the first, it is served as %v", &second.Spec)
	}
}

func TestOnlyAllocatedAddressesFollowTheirRange(t *testing.T) {
	s := store.New(slog.New(slog.DiscardHandler), "node")
	m, moved := New(Config{CIDRs: testCIDRs, Store: s}), netip.MustParsePrefix("10.99.0.0/24")
	storetest.Declare(t, s, newService("any"), newService("named", withIP("10.86.0.5")))
	m.admission.cidrs.Store(&ipfamily.Prefixes{moved})
	_, _, changed, err := m.admission.settle(readServices(s))
	all := s.Services.List("")
	if err != nil || !changed || !moved.Contains(netip.MustParseAddr(all[0].Spec.ClusterIP)) || all[1].Spec.ClusterIP != "10.86.0.5" {
		t.Errorf("the addresses are %s and %s (%v)", all[0].Spec.ClusterIP, all[1].Spec.ClusterIP, err)
	}
}

func TestWrittenEndpointsGetTrafficIfReadyAndOfThePortsName(t *testing.T) {
	s := store.New(slog.New(slog.DiscardHandler), "node")
	slice := func(name, service, port, address string) *discoveryv1.EndpointSlice {
		return &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
			AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: &port, Port: new(int32(90))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}}},
		}
	}
	storetest.Declare(t, s, slice("a", "db", "", "192.0.2.7"), slice("b", "db", "admin", "192.0.2.6"), slice("c", "other", "", "192.0.2.5"),
		&v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}, Subsets: []v1.EndpointSubset{{
			Addresses: []v1.EndpointAddress{{IP: "192.0.2.9"}}, NotReadyAddresses: []v1.EndpointAddress{{IP: "192.0.2.8"}},
			Ports: []v1.EndpointPort{{Port: 5432, Protocol: v1.ProtocolTCP}},
		}}})
	for want, selector := range map[string]map[string]string{"[{ 192.0.2.7:90} { 192.0.2.9:5432}] 0": nil, "[{ 192.0.2.7:90}] 1": {"a": "b"}} {
		views := viewsOf(nil, newService("db", func(s *v1.ServiceSpec) { s.Selector = selector }))
		faults := addWritten(s, views)
		routes, _ := planRoutes(views, testSite)
		var backends []string
		for _, b := range routes[0].backends {
			backends = append(backends, fmt.Sprintf("{%s %s}", b.pod, b.address))
		}
		if got := fmt.Sprint(backends, len(faults)); got != want {
			t.Errorf("with the selector %v, the backends and faults are %s, not %s", selector, got, want)
		}
	}
}

func TestEndpointsFollowThePodsAndGoWithTheirService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		n.start(1)
		n.start(2, func(p *v1.Pod) { p.Status.Conditions = nil })
		n.settle()
		table := store.TableOf[*v1.Endpoints](n.config.Store)
		web, _ := table.Get("shop", "web")
		if subset := web.Subsets[0]; len(subset.Addresses) != 1 || subset.Addresses[0].TargetRef.Name != "web-1" || len(subset.NotReadyAddresses) != 1 {
			t.Errorf("the Endpoints are %v", web)
		}
		storetest.Remove(t, n.config.Store, newService("web"))
		n.settle()
		stays := slices.ContainsFunc(table.List("shop"), func(e *v1.Endpoints) bool { return e.Name == "web" })
		if stays || len(n.config.Store.EndpointSlices.List("shop")) > 0 {
			t.Error("they outlast their Service")
		}
	})
}
