package api

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/minilet/minilet/agent/internal/store"
)

func serviceKind(table *store.Table[*v1.Service]) servedKind {
	type service = *v1.Service
	serviceType := func(s service) string { return string(s.Spec.Type) }
	return &kind[service]{
		table: table, plural: "services", shortNames: []string{"svc"}, categories: inAll, namespaced: true,
		fields: map[string]func(service) string{
			"spec.clusterIP": func(s service) string { return s.Spec.ClusterIP },
			"spec.type":      serviceType,
		},
		columns: []column[service]{
			nameColumn[service](),
			{"Type", always, serviceType},
			{"Cluster-IP", always, func(s service) string { return cmp.Or(s.Spec.ClusterIP, none) }},
			{"External-IP", always, externalAddresses},
			{"Port(s)", always, servicePorts},
			ageColumn[service](),
			{"Selector", wide, func(s service) string { return labels.FormatLabels(s.Spec.Selector) }},
		},
	}
}

func externalAddresses(s *v1.Service) string {
	var addresses []string
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	missing := none
	if s.Spec.Type == v1.ServiceTypeLoadBalancer {
		missing = "<pending>"
	}
	return cmp.Or(s.Spec.ExternalName, strings.Join(append(addresses, s.Spec.ExternalIPs...), ","), missing)
}

func servicePorts(s *v1.Service) string {
	var ports []string
	for _, p := range s.Spec.Ports {
		if p.NodePort == 0 {
			ports = append(ports, fmt.Sprintf("%d/%s", p.Port, p.Protocol))
		} else {
			ports = append(ports, fmt.Sprintf("%d:%d/%s", p.Port, p.NodePort, p.Protocol))
		}
	}
	return cmp.Or(strings.Join(ports, ","), none)
}

func endpointSliceKind(table *store.Table[*discoveryv1.EndpointSlice]) servedKind {
	type slice = *discoveryv1.EndpointSlice
	return &kind[slice]{
		table: table, plural: "endpointslices", namespaced: true,
		columns: []column[slice]{
			nameColumn[slice](),
			{"AddressType", always, func(s slice) string { return string(s.AddressType) }},
			{"Ports", always, endpointPorts},
			{"Endpoints", always, endpointAddresses},
			ageColumn[slice](),
		},
	}
}

func endpointPorts(s *discoveryv1.EndpointSlice) string {
	var ports []string
	for _, p := range s.Ports {
		if p.Port != nil {
			ports = append(ports, strconv.Itoa(int(*p.Port)))
		}
	}
	return abridge(ports, ",", unset)
}

func endpointAddresses(s *discoveryv1.EndpointSlice) string {
	var addresses []string
	for _, endpoint := range s.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return abridge(addresses, ",", unset)
}
