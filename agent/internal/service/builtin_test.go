package service

import (
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/runtime/ipfamily"
)

func TestAPIGetsTheFirstAddressThatNoServiceHolds(t *testing.T) {
	first := netip.MustParseAddr("10.86.0.1")
	for want, held := range map[netip.Addr]allocations{
		first:        nil,
		first.Next(): {"shop/a": {Since: dawn, ClusterIPs: ipfamily.Addrs{first}}},
	} {
		api := kinds.APIService()
		allocated, faults := allocate([]*v1.Service{newService("a"), newService("b"), newService("c"), newService("d"), newService("e"), api}, held, testCIDRs, dawn)
		if got := allocated.of(api).ClusterIPs.Primary(); got != want || len(faults) > 0 || held != nil && allocated["shop/a"].ClusterIPs.Primary() != first {
			t.Errorf("where %v is held, the API gets %s, and the others %v: %v", held, got, allocated, faults)
		}
	}
}

func TestOnlyTheAPIsOwnPortLeadsToTheAgent(t *testing.T) {
	api, namesake := kinds.APIService(), kinds.APIService()
	api.Spec.Type, namesake.Namespace = v1.ServiceTypeLoadBalancer, "shop"
	views := viewsOf(nil, api, namesake)
	leadToListeners(views, []*listener{{builtin: builtinAPI, address: testCIDR.Addr().Next(), bound: 6487}})
	routes, _ := planRoutes(views, testSite)
	if len(routes) != 4 {
		t.Fatalf("the routes are %v", routes)
	}
	for _, r := range routes {
		if r.builtin != (r.service == nameOf(api) && r.internal) {
			t.Errorf("%v leads to %v", r.frontend, r.backends)
		}
	}
}
