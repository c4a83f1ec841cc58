package service

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// derivations are the views from which endpoints were last derived, by their Services.
type derivations map[types.UID]view

// changed notes the views, and returns those that would give other objects than the last time.
func (last *derivations) changed(views []view) (changed []view) {
	current := make(derivations, len(views))
	for _, v := range views {
		if current[v.UID] = v; !v.derivesAs((*last)[v.UID]) {
			changed = append(changed, v)
		}
	}
	*last = current
	return changed
}

// derivesAs compares Services and pods by pointer, since the store never changes one in place.
func (v view) derivesAs(other view) bool {
	return v.Service == other.Service && v.listener == other.listener && slices.Equal(v.Families, other.Families) &&
		slices.Equal(v.endpoints, other.endpoints) && reflect.DeepEqual(v.mirrored, other.mirrored)
}

// declareEndpoints derives the EndpointSlices and Endpoints of each Service. They go with it, and give way to written ones.
func declareEndpoints(s *store.Store, views []view) {
	if len(views) == 0 {
		return
	}
	derived := make([][]store.Object, len(views))
	for i, v := range views {
		own := v.endpointSlices()
		if v.builtin != nil {
			own = append(own, v.builtinSlice())
		}
		for _, slice := range slices.Concat(own, v.mirrored) {
			derived[i] = append(derived[i], slice)
		}
		if len(v.Spec.Selector) > 0 && v.Spec.Type != v1.ServiceTypeExternalName || v.builtin != nil {
			derived[i] = append(derived[i], v.asEndpoints(own))
		}
	}
	_ = s.Stage(func(tx *store.Tx) error { // it cannot fail, since the function does not
		for i, v := range views {
			if entry, ok := tx.Get(kinds.KeyOf(v.Service)); ok && entry.Object.GetUID() == v.UID {
				_ = tx.Sync(v.source(), derived[i]) // refused only where a written object has the name
			}
		}
		return nil
	})
}

// source is that of the derived objects. A builtin is itself supplied, so nothing goes with it, and its successor
// has to replace them.
func (v view) source() store.Source {
	if kinds.IsBuiltinService(v.Namespace, v.Name) {
		return store.DerivedFrom(types.UID(nameOf(v.Service).String()))
	}
	return store.DerivedFrom(v.UID)
}

func (v view) derivedMetadata(name string, inherited, own labels.Set) metav1.ObjectMeta {
	all := labels.Merge(inherited, own)
	if v.headless() {
		all[v1.IsHeadlessService] = ""
	}
	return metav1.ObjectMeta{
		Namespace: v.Namespace, Name: name, Labels: all,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(v.Service, v1.SchemeGroupVersion.WithKind("Service"))},
	}
}

func (v view) newSlice(name string, family v1.IPFamily, inherited labels.Set) *discoveryv1.EndpointSlice {
	own := labels.Set{discoveryv1.LabelServiceName: v.Name, discoveryv1.LabelManagedBy: "minilet.dev"}
	return &discoveryv1.EndpointSlice{ObjectMeta: v.derivedMetadata(name, inherited, own), AddressType: discoveryv1.AddressType(family)}
}

// endpointSlices has one slice for each family and set of port numbers that the pods have, in the order of their names.
func (v view) endpointSlices() (all []*discoveryv1.EndpointSlice) {
	byPorts := map[string]*discoveryv1.EndpointSlice{}
	for _, e := range v.endpoints {
		var ports []discoveryv1.EndpointPort
		var numbers []int32
		for _, port := range v.Spec.Ports {
			number, ok := targetPort(port, e.pod)
			numbers = append(numbers, number)
			if ok {
				ports = append(ports, discoveryv1.EndpointPort{Name: new(port.Name), Protocol: new(port.Protocol), Port: &number, AppProtocol: port.AppProtocol})
			}
		}
		family := ipfamily.Of(e.address)
		name := sliceName(v.Name, family, fmt.Sprint(numbers))
		if byPorts[name] == nil {
			byPorts[name] = v.newSlice(name, family, v.Labels)
			byPorts[name].Ports = ports
		}
		byPorts[name].Endpoints = append(byPorts[name].Endpoints, discoveryv1.Endpoint{
			Addresses: []string{e.address.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(e.ready)},
			Hostname: nilIfEmpty(v.hostnameOf(e.pod)), NodeName: nilIfEmpty(e.pod.Spec.NodeName),
			TargetRef: &v1.ObjectReference{Kind: "Pod", Namespace: e.pod.Namespace, Name: e.pod.Name, UID: e.pod.UID},
		})
	}
	for _, name := range slices.Sorted(maps.Keys(byPorts)) {
		all = append(all, byPorts[name])
	}
	return all
}

// sliceName has a suffix of one length, so that no two Services can make the same name.
func sliceName(service string, family v1.IPFamily, distinction string) string {
	if family != v1.IPv4Protocol {
		distinction += string(family)
	}
	sum := sha256.Sum256([]byte(distinction))
	return fmt.Sprintf("%s-%x", service, sum[:5])
}

// asEndpoints puts a Service's slices in the older form, which has only the primary family. The two share their strings and references.
func (v view) asEndpoints(own []*discoveryv1.EndpointSlice) *v1.Endpoints {
	endpoints := &v1.Endpoints{ObjectMeta: v.derivedMetadata(v.Name, v.Labels, nil)}
	for _, slice := range own {
		if slices.Index(v.Families, v1.IPFamily(slice.AddressType)) != 0 {
			continue
		}
		var subset v1.EndpointSubset
		for _, port := range slice.Ports {
			subset.Ports = append(subset.Ports, v1.EndpointPort{Name: *port.Name, Protocol: *port.Protocol, Port: *port.Port, AppProtocol: port.AppProtocol})
		}
		for _, e := range slice.Endpoints {
			address := v1.EndpointAddress{IP: e.Addresses[0], Hostname: ptr.Deref(e.Hostname, ""), NodeName: e.NodeName, TargetRef: e.TargetRef}
			if *e.Conditions.Ready {
				subset.Addresses = append(subset.Addresses, address)
			} else {
				subset.NotReadyAddresses = append(subset.NotReadyAddresses, address)
			}
		}
		if len(subset.Ports) > 0 || len(v.Spec.Ports) == 0 {
			endpoints.Subsets = append(endpoints.Subsets, subset)
		}
	}
	return endpoints
}
