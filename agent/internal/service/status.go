package service

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// publish gives the Services their statuses, and makes an event of each new fault.
func (m *Manager) publish(views []view, nodeIP netip.Addr, faults []fault) {
	for _, v := range views {
		ingress := v.ingress(m.routes, nodeIP)
		m.config.Store.Services.SetStatus(v.Service, func(service *v1.Service) { service.Status.LoadBalancer.Ingress = ingress })
	}
	known := m.faults
	m.faults = map[fault]bool{}
	for _, f := range faults {
		f.cause = nil // each sync makes another
		m.faults[f] = true
		if service, ok := m.config.Store.Services.Get(f.service.Namespace, f.service.Name); ok && !known[f] {
			m.config.Store.Record(store.Reference(service), v1.EventTypeWarning, "NotServed", f.message)
		}
	}
}

// ingress is the node's address, for a LoadBalancer that has a port there.
func (v view) ingress(routes []route, nodeIP netip.Addr) []v1.LoadBalancerIngress {
	onNode := func(r route) bool { return r.service == nameOf(v.Service) && r.address == nodeIP }
	if v.Spec.Type == v1.ServiceTypeLoadBalancer && routable(nodeIP) && slices.ContainsFunc(routes, onNode) {
		return []v1.LoadBalancerIngress{{IP: nodeIP.String()}}
	}
	return nil
}
