package kinds

import (
	"math"
	"net"
	"net/netip"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// maxEndpoints bounds the addresses of one object. Each costs a firewall rule for each port.
const maxEndpoints = 1000

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("Endpoints"),
		Plural:           "endpoints", ShortNames: []string{"ep"},
		Namespaced: true, History: shortHistory, CreatedByUpdate: true,
	}, rules[*v1.Endpoints]{
		support: supportTable{
			"Endpoints":       {honoured("apiVersion kind metadata subsets")},
			"EndpointSubset":  {honoured("addresses notReadyAddresses ports")},
			"EndpointAddress": {honoured("ip hostname nodeName targetRef")},
			"EndpointPort":    {honoured("name port protocol appProtocol")}, // an EndpointSlice's too
		},
		validate: (*Validator).endpoints,
		listing: listing[*v1.Endpoints]{columns: []column[*v1.Endpoints]{
			nameColumn[*v1.Endpoints](), {"Endpoints", always, readyEndpoints}, ageColumn[*v1.Endpoints](),
		}},
	})
}

func (v *Validator) endpoints(endpoints *v1.Endpoints) {
	count := 0
	for i, subset := range endpoints.Subsets {
		path := field.NewPath("subsets").Index(i)
		v.require(path, len(subset.Addresses)+len(subset.NotReadyAddresses) > 0)
		count += len(subset.Addresses) + len(subset.NotReadyAddresses)
		v.subsetAddresses(subset.Addresses, path.Child("addresses"))
		v.subsetAddresses(subset.NotReadyAddresses, path.Child("notReadyAddresses"))
		v.atMost(path.Child("ports"), len(subset.Ports), maxEndpointPorts)
		for j := range subset.Ports {
			port, path := &subset.Ports[j], path.Child("ports").Index(j)
			setIfZero(&port.Protocol, v1.ProtocolTCP)
			if len(subset.Ports) > 1 || port.Name != "" {
				v.matches(path.Child("name"), port.Name, validation.IsDNS1123Label)
			}
			v.endpointPort(&port.Port, port.Protocol, port.AppProtocol, path)
		}
	}
	v.atMost(field.NewPath("subsets"), count, maxEndpoints)
}

func (v *Validator) subsetAddresses(addresses []v1.EndpointAddress, path *field.Path) {
	for i, address := range addresses {
		path := path.Index(i)
		v.endpointIP(address.IP, path.Child("ip"))
		v.optional(path.Child("hostname"), address.Hostname, validation.IsDNS1123Label)
		v.optional(path.Child("nodeName"), valueOr(address.NodeName, ""), validation.IsDNS1123Subdomain)
	}
}

// endpointIP keeps a Service from leading to what only the host may reach, such as a cloud's metadata.
func (v *Validator) endpointIP(value string, path *field.Path) netip.Addr {
	switch ip, err := netip.ParseAddr(value); {
	case err != nil || ip.Zone() != "" || ip.Is4In6():
		v.Fail(path, "%q must be an IP address, such as 10.9.8.7", value)
	case ip.IsUnspecified() || ip.IsLoopback() || ip.IsLinkLocalUnicast() || ip.IsLinkLocalMulticast():
		v.Fail(path, "%s must not be a loopback, link-local or unspecified address", ip)
	default:
		return ip
	}
	return netip.Addr{}
}

func (v *Validator) endpointPort(number *int32, protocol v1.Protocol, appProtocol *string, path *field.Path) {
	within(v, path.Child("port"), number, 1, math.MaxUint16)
	oneOf(v, path.Child("protocol"), protocol, v1.ProtocolSCTP, v1.ProtocolTCP, v1.ProtocolUDP)
	if appProtocol != nil {
		v.matches(path.Child("appProtocol"), *appProtocol, validation.IsQualifiedName)
	}
}

func readyEndpoints(endpoints *v1.Endpoints) string {
	var all []string
	for _, subset := range endpoints.Subsets {
		for _, port := range subset.Ports {
			for _, address := range subset.Addresses {
				all = append(all, net.JoinHostPort(address.IP, strconv.Itoa(int(port.Port))))
			}
		}
		if len(subset.Ports) == 0 {
			for _, address := range subset.Addresses {
				all = append(all, address.IP)
			}
		}
	}
	return abridge(all, ",", none)
}
