package service

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

func TestPodThatNoServiceLeadsToCausesNoSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startHeadlessNode(t)
		n.settle()
		var syncs atomic.Int32
		n.syncing.Lock()
		set := n.config.SetServices
		n.config.SetServices = func(services []snapshot.Service) error { syncs.Add(1); return set(services) }
		n.syncing.Unlock()

		unselected := func(p *v1.Pod) { p.Labels["app"] = "other" }
		n.start(1, unselected)
		n.start(2, func(p *v1.Pod) { p.Namespace = "blog" })
		n.start(3, func(p *v1.Pod) { p.Status.PodIPs = nil })
		n.Unlist(t.Context(), "1")
		n.config.Store.Pods.Delete("shop", "web-1")
		if n.settle(); syncs.Load() != 0 || len(n.leaving) != 0 {
			t.Errorf("there were %d syncs, and %v are still leaving", syncs.Load(), n.leaving)
		}

		n.start(3)
		if n.settle(); n.endpoints() != "10.87.0.3" {
			t.Errorf("once the pod has an address, the endpoints are %q", n.endpoints())
		}
		n.start(3, unselected)
		if n.settle(); n.endpoints() != "" {
			t.Errorf("once the pod has lost its label, the endpoints are %q", n.endpoints())
		}
	})
}

func TestPodMattersIfItsAddressIsAWrittenEndpoint(t *testing.T) {
	views := viewsOf(nil, newService("nas", func(s *v1.ServiceSpec) { s.Selector = nil }))
	views[0].written = []*discoveryv1.EndpointSlice{{Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.87.0.1"}}}}}
	if in := interestOf(views); !in.includes(newPod(1, 80)) || in.includes(newPod(2, 80)) {
		t.Errorf("the interest is %+v", in)
	}
}
