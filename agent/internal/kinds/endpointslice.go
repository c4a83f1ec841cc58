package kinds

import (
	"strconv"

	discoveryv1 "k8s.io/api/discovery/v1"
)

func init() {
	register(Kind{
		GroupVersionKind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
		Plural:           "endpointslices",
		Namespaced:       true, History: shortHistory,
	}, rules[*discoveryv1.EndpointSlice]{
		listing: endpointSliceListing(),
	})
}

func endpointSliceListing() listing[*discoveryv1.EndpointSlice] {
	type slice = *discoveryv1.EndpointSlice
	return listing[slice]{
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
