package service

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// view is a Service with what it holds, and the pods that it selects.
type view struct {
	*v1.Service
	allocation
	endpoints []endpoint
	stopping  []endpoint // those that have left the Service, but whose preStop hook may call them on the host's network
	lingering []endpoint // those that have left it, but keep their names by publishNotReadyAddresses
	// written are the slices that do not come from a selector. mirrored are those of them that stand for an Endpoints object.
	written, mirrored []*discoveryv1.EndpointSlice
	builtin           *builtin // if the Service leads to minilet itself, at listener
	listener          netip.AddrPort
}

// endpoint is one address of a pod. A pod has one for each family that it shares with the Service.
type endpoint struct {
	pod     *v1.Pod
	address netip.Addr
	ready   bool
}

func resolve(services []*v1.Service, allocated allocations, pods []*v1.Pod, leaving map[types.UID]bool) []view {
	views, labelled := make([]view, len(services)), indexByLabel(pods)
	for i, s := range services {
		views[i] = view{Service: s, allocation: allocated.of(s)}
		selector := labels.ValidatedSetSelector(s.Spec.Selector)
		for _, pod := range labelled.candidatesFor(s) {
			if !selector.Matches(labels.Set(pod.Labels)) || store.Finished(pod) {
				continue
			}
			for _, address := range addressesOf(pod, views[i].Families) {
				switch {
				case !leaving[pod.UID] && !store.Ending(pod):
					views[i].endpoints = append(views[i].endpoints, endpoint{pod, address, s.Spec.PublishNotReadyAddresses || store.Holds(pod, v1.PodReady)})
				default:
					views[i].leave(endpoint{pod: pod, address: address})
				}
			}
		}
	}
	return views
}

// labelIndex has the pods that carry each label, in the order that they came in.
type labelIndex map[label][]*v1.Pod

type label struct{ namespace, key, value string }

func indexByLabel(pods []*v1.Pod) labelIndex {
	index := labelIndex{}
	for _, pod := range pods {
		for key, value := range pod.Labels {
			carried := label{pod.Namespace, key, value}
			index[carried] = append(index[carried], pod)
		}
	}
	return index
}

// candidatesFor are the pods with the rarest label of a Service's selector. Without a selector there are none.
func (index labelIndex) candidatesFor(s *v1.Service) (fewest []*v1.Pod) {
	for key, value := range s.Spec.Selector {
		pods := index[label{s.Namespace, key, value}]
		if len(pods) == 0 {
			return nil
		}
		if fewest == nil || len(pods) < len(fewest) {
			fewest = pods
		}
	}
	return fewest
}

func (v *view) leave(e endpoint) {
	if e.pod.Spec.HostNetwork && hasPreStop(e.pod) {
		v.stopping = append(v.stopping, e)
	}
	if v.Spec.PublishNotReadyAddresses {
		v.lingering = append(v.lingering, e)
	}
}

func hasPreStop(pod *v1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c v1.Container) bool {
		return c.Lifecycle != nil && c.Lifecycle.PreStop != nil
	})
}

func (v view) headless() bool { return v.Spec.ClusterIP == v1.ClusterIPNone }

// hostnameOf is the name that a pod has under the Service's, if any.
func (v view) hostnameOf(pod *v1.Pod) string {
	if pod.Spec.Subdomain != v.Name {
		return ""
	}
	return pod.Spec.Hostname
}

// addressesOf are a pod's first address in each of these families, if it has one.
func addressesOf(pod *v1.Pod, families []v1.IPFamily) (addresses ipfamily.Addrs) {
	for _, family := range families {
		for _, ip := range pod.Status.PodIPs {
			if address, _ := netip.ParseAddr(ip.IP); ipfamily.Of(address) == family {
				addresses = append(addresses, address)
				break
			}
		}
	}
	return addresses
}

// targetPort finds a named port in each pod anew, so its number may change from one version to the next.
func targetPort(port v1.ServicePort, pod *v1.Pod) (int32, bool) {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal, true
	}
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, offered := range c.Ports {
			if offered.Name == port.TargetPort.StrVal && offered.Protocol == port.Protocol {
				return offered.ContainerPort, true
			}
		}
	}
	return 0, false
}
