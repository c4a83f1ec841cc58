package kinds

import (
	"cmp"
	"strconv"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const maxEndpointPorts = 100

func init() {
	register(Kind{
		GroupVersionKind: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
		Plural:           "endpointslices",
		Namespaced:       true, History: shortHistory,
	}, rules[*discoveryv1.EndpointSlice]{
		support: supportTable{
			"EndpointSlice":      {honoured("apiVersion kind metadata endpoints ports"), warned("addressType", "Services lead to addresses only").when("FQDN")},
			"Endpoint":           {honoured("addresses conditions hostname targetRef nodeName zone"), warned("hints deprecatedTopology", oneNode)},
			"EndpointConditions": {honoured("ready serving terminating")},
		},
		validate: (*Validator).endpointSlice,
		validateUpdate: func(v *Validator, old, updated *discoveryv1.EndpointSlice) {
			immutable(v, field.NewPath("addressType"), old.AddressType, updated.AddressType)
		},
		listing: endpointSliceListing(),
	})
}

func (v *Validator) endpointSlice(slice *discoveryv1.EndpointSlice) {
	oneOf(v, field.NewPath("addressType"), slice.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	v.atMost(field.NewPath("endpoints"), len(slice.Endpoints), maxEndpoints)
	for i, endpoint := range slice.Endpoints {
		v.sliceEndpoint(endpoint, slice.AddressType, field.NewPath("endpoints").Index(i))
	}
	v.atMost(field.NewPath("ports"), len(slice.Ports), maxEndpointPorts)
	names := map[string]bool{}
	for i := range slice.Ports {
		port, path := &slice.Ports[i], field.NewPath("ports").Index(i)
		setIfZero(&port.Name, new(""))
		setIfZero(&port.Protocol, new(v1.ProtocolTCP))
		v.optional(path.Child("name"), *port.Name, validation.IsDNS1123Label)
		v.unique(path.Child("name"), cmp.Or(*port.Name, unset), names)
		v.endpointPort(port.Port, *port.Protocol, port.AppProtocol, path)
	}
}

func (v *Validator) sliceEndpoint(endpoint discoveryv1.Endpoint, addressType discoveryv1.AddressType, path *field.Path) {
	const maxAddresses = 100
	v.require(path.Child("addresses"), len(endpoint.Addresses) > 0)
	v.atMost(path.Child("addresses"), len(endpoint.Addresses), maxAddresses)
	for i, address := range endpoint.Addresses {
		if path := path.Child("addresses").Index(i); addressType == discoveryv1.AddressTypeFQDN {
			v.Add(validation.IsFullyQualifiedDomainName(path, address))
		} else if ip := v.endpointIP(address, path); ip.IsValid() && ip.Is6() != (addressType == discoveryv1.AddressTypeIPv6) {
			v.Fail(path, "%s is not of the addressType %s", ip, addressType)
		}
	}
	if endpoint.Hostname != nil {
		v.matches(path.Child("hostname"), *endpoint.Hostname, validation.IsDNS1123Label)
	}
	v.optional(path.Child("nodeName"), valueOr(endpoint.NodeName, ""), validation.IsDNS1123Subdomain)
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
