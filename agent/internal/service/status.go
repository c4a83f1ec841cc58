package service

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
)

// publish shows the Services and their endpoints in the store, and makes an event of each new fault.
func (m *Manager) publish(views []view, nodeIP netip.Addr, faults []fault) {
	var endpoints []*discoveryv1.EndpointSlice
	for _, v := range views {
		m.config.Store.Services.SetStatus(v.Service, showAddresses(v.allocation, v.ingress(m.routes, nodeIP)))
		endpoints = append(endpoints, v.endpointSlices()...)
	}
	m.replaceEndpointSlices(endpoints)

	known := m.faults
	m.faults = map[fault]bool{}
	for _, f := range faults {
		m.faults[f] = true
		if service, ok := m.config.Store.Services.Get(f.service.Namespace, f.service.Name); ok && !known[f] {
			m.config.Store.Record(store.Reference(service), v1.EventTypeWarning, "NotServed", f.message)
		}
	}
}

func (m *Manager) replaceEndpointSlices(wanted []*discoveryv1.EndpointSlice) {
	table, kept := m.config.Store.EndpointSlices, map[types.NamespacedName]bool{}
	for _, slice := range wanted {
		kept[types.NamespacedName{Namespace: slice.Namespace, Name: slice.Name}] = true
		table.Put(slice)
	}
	for _, slice := range table.List("") {
		if !kept[types.NamespacedName{Namespace: slice.Namespace, Name: slice.Name}] {
			table.Delete(slice.Namespace, slice.Name)
		}
	}
}

// showAddresses gives a Service the addresses and ports that it has, in place of those that it asks for.
func showAddresses(held allocation, ingress []v1.LoadBalancerIngress) func(*v1.Service) {
	return func(service *v1.Service) {
		spec := &service.Spec
		if spec.ClusterIP != v1.ClusterIPNone {
			spec.ClusterIP, spec.ClusterIPs = "", nil
			if held.ClusterIP.IsValid() {
				spec.ClusterIP, spec.ClusterIPs = held.ClusterIP.String(), []string{held.ClusterIP.String()}
			}
		}
		spec.Ports = slices.Clone(spec.Ports)
		for i, port := range spec.Ports {
			spec.Ports[i].NodePort = held.NodePorts[port.Name]
		}
		service.Status.LoadBalancer.Ingress = ingress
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

// endpointSlices has one slice for each set of port numbers that the pods have.
func (v view) endpointSlices() []*discoveryv1.EndpointSlice {
	byPorts := map[string]*discoveryv1.EndpointSlice{}
	for _, e := range v.endpoints {
		var ports []discoveryv1.EndpointPort
		var numbers []int32
		for _, port := range v.Spec.Ports {
			number, ok := targetPort(port, e.pod)
			numbers = append(numbers, number)
			if ok {
				ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
			}
		}
		name := sliceName(v.Name, numbers)
		if byPorts[name] == nil {
			byPorts[name] = &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: v.Namespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: v.Name},
					OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(v.Service, v1.SchemeGroupVersion.WithKind("Service"))},
				},
				AddressType: discoveryv1.AddressTypeIPv4, Ports: ports,
			}
		}
		byPorts[name].Endpoints = append(byPorts[name].Endpoints, discoveryv1.Endpoint{
			Addresses: []string{e.address.String()}, Conditions: discoveryv1.EndpointConditions{Ready: &e.ready},
			TargetRef: &v1.ObjectReference{Kind: "Pod", Namespace: e.pod.Namespace, Name: e.pod.Name, UID: e.pod.UID},
		})
	}
	return slices.Collect(maps.Values(byPorts))
}

// sliceName has a suffix of one length, so that no two Services can make the same name.
func sliceName(service string, ports []int32) string {
	sum := sha256.Sum256(fmt.Append(nil, ports))
	return fmt.Sprintf("%s-%x", service, sum[:5])
}
