package service

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// isWritten tells the Endpoints and EndpointSlices that a source declares from those that this package derives.
func isWritten(s *store.Store, object store.Object) bool {
	entry, ok := s.Entry(kinds.KeyOf(object))
	return ok && (!entry.Source.IsDerived() || entry.Source.IsBuiltin())
}

// addWritten gives each Service the endpoints that have been written for it, in its families.
func addWritten(s *store.Store, views []view) (faults []fault) {
	byService := map[types.NamespacedName][]*discoveryv1.EndpointSlice{}
	for _, slice := range s.EndpointSlices.Declared.List("") {
		if isWritten(s, slice) {
			service := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
			byService[service] = append(byService[service], slice)
		}
	}
	for i := range views {
		v := &views[i]
		switch endpoints, ok := store.TableOf[*v1.Endpoints](s).Declared.Get(v.Namespace, v.Name); {
		case !ok || !isWritten(s, endpoints) || endpoints.Labels[discoveryv1.LabelSkipMirror] == "true":
		case len(v.Spec.Selector) > 0:
			faults = append(faults, fault{service: nameOf(v.Service), message: "The Endpoints of this name get no traffic, since the Service has a selector."})
		default:
			v.mirrored = v.mirror(endpoints)
		}
		for _, slice := range slices.Concat(byService[nameOf(v.Service)], v.mirrored) {
			if family := v1.IPFamily(slice.AddressType); slices.Contains(v.Families, family) {
				v.written = append(v.written, slice)
			} else if slices.Contains(ipfamily.Both, family) && len(v.Families) > 0 {
				message := fmt.Sprintf("The %s endpoints get no traffic, since that is not among the Service's ipFamilies.", family)
				faults = append(faults, fault{service: nameOf(v.Service), message: message})
			}
		}
	}
	return faults
}

// mirror makes a slice of each subset's addresses in each family.
func (v view) mirror(endpoints *v1.Endpoints) (mirrored []*discoveryv1.EndpointSlice) {
	for i, subset := range endpoints.Subsets {
		for _, family := range ipfamily.Both {
			slice := v.newSlice(sliceName(v.Name, family, fmt.Sprint("subset ", i)), family, endpoints.Labels)
			slice.Endpoints = append(mirrorAddresses(subset.Addresses, family, true), mirrorAddresses(subset.NotReadyAddresses, family, false)...)
			for _, port := range subset.Ports {
				slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port, AppProtocol: port.AppProtocol})
			}
			if len(slice.Endpoints) > 0 {
				mirrored = append(mirrored, slice)
			}
		}
	}
	return mirrored
}

func mirrorAddresses(addresses []v1.EndpointAddress, family v1.IPFamily, ready bool) (endpoints []discoveryv1.Endpoint) {
	for _, address := range addresses {
		if ip, _ := netip.ParseAddr(address.IP); ipfamily.Of(ip) == family {
			endpoints = append(endpoints, discoveryv1.Endpoint{
				Addresses: []string{address.IP}, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
				Hostname: nilIfEmpty(address.Hostname), NodeName: address.NodeName, TargetRef: address.TargetRef,
			})
		}
	}
	return endpoints
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// readyAddresses yields the ready endpoints of a slice. As in Kubernetes, only the first address of each counts.
func readyAddresses(slice *discoveryv1.EndpointSlice) iter.Seq2[netip.Addr, string] {
	return func(yield func(address netip.Addr, hostname string) bool) {
		for _, e := range slice.Endpoints {
			address, _ := netip.ParseAddr(e.Addresses[0])
			ready := ptr.Deref(e.Conditions.Ready, true)
			if ready && !yield(address, ptr.Deref(e.Hostname, "")) {
				return
			}
		}
	}
}

// writtenBackends finds a Service's port in the written slices, by its name. They may be of both families.
func (v view) writtenBackends(port v1.ServicePort) (backends []backend) {
	seen := map[netip.AddrPort]bool{}
	for _, slice := range v.written {
		for _, offered := range slice.Ports {
			if ptr.Deref(offered.Name, "") != port.Name || ptr.Deref(offered.Protocol, v1.ProtocolTCP) != port.Protocol || offered.Port == nil {
				continue
			}
			for address := range readyAddresses(slice) {
				if to := netip.AddrPortFrom(address, uint16(*offered.Port)); !seen[to] {
					seen[to], backends = true, append(backends, backend{address: to})
				}
			}
		}
	}
	return backends
}
