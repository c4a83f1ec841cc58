package service

import (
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
	var services []*v1.Service
	var endpoints []*discoveryv1.EndpointSlice
	for _, v := range views {
		services = append(services, v.published(m.routes, nodeIP))
		endpoints = append(endpoints, v.endpointSlices()...)
	}
	replaceAll(m.config.Store.Services, services)
	replaceAll(m.config.Store.EndpointSlices, endpoints)

	known := m.faults
	m.faults = map[fault]bool{}
	for _, f := range faults {
		m.faults[f] = true
		if service, ok := m.config.Store.Services.Get(f.service.Namespace, f.service.Name); ok && !known[f] {
			about := v1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: service.Namespace, Name: service.Name, UID: service.UID}
			m.config.Store.Record(about, v1.EventTypeWarning, "NotServed", f.message)
		}
	}
}

func replaceAll[T store.Object](table *store.Table[T], objects []T) {
	kept := map[types.NamespacedName]bool{}
	for _, object := range objects {
		kept[types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}] = true
		table.Put(object)
	}
	for _, object := range table.List("") {
		if !kept[types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}] {
			table.Delete(object.GetNamespace(), object.GetName())
		}
	}
}

func (v view) published(routes []route, nodeIP netip.Addr) *v1.Service {
	service := v.DeepCopy()
	service.CreationTimestamp = metav1.NewTime(v.Since)
	if !v.headless() {
		service.Spec.ClusterIP, service.Spec.ClusterIPs = "", nil
		if v.ClusterIP.IsValid() {
			service.Spec.ClusterIP, service.Spec.ClusterIPs = v.ClusterIP.String(), []string{v.ClusterIP.String()}
		}
	}
	for i, port := range service.Spec.Ports {
		service.Spec.Ports[i].NodePort = v.NodePorts[port.Name]
	}
	onNode := func(r route) bool { return r.service == nameOf(service) && r.address == nodeIP }
	if v.Spec.Type == v1.ServiceTypeLoadBalancer && routable(nodeIP) && slices.ContainsFunc(routes, onNode) {
		service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: nodeIP.String()}}
	}
	return service
}

// endpointSlices has one slice for each set of port numbers that the pods have.
func (v view) endpointSlices() []*discoveryv1.EndpointSlice {
	byPorts := map[string]*discoveryv1.EndpointSlice{}
	for _, e := range v.endpoints {
		var ports []discoveryv1.EndpointPort
		name := v.Name
		for _, port := range v.Spec.Ports {
			number, ok := targetPort(port, e.pod)
			name += fmt.Sprint("-", number)
			if ok {
				ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
			}
		}
		if byPorts[name] == nil {
			byPorts[name] = &discoveryv1.EndpointSlice{
				ObjectMeta:  metav1.ObjectMeta{Namespace: v.Namespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: v.Name}},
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
