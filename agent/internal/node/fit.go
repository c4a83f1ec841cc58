package node

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
)

func lackOfRoom(requests, requested, allocatable v1.ResourceList) refusal {
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		wanted, used, total := requests[name], requested[name], allocatable[name]
		after := used.DeepCopy()
		if after.Add(wanted); wanted.Sign() > 0 && after.Cmp(total) > 0 {
			return refusal{"OutOf" + string(name), fmt.Sprintf(
				"Insufficient %s: the pod requests %s, other pods have %s, and the node can allocate %s.", name, &wanted, &used, &total)}
		}
	}
	return refusal{}
}

func (n *Node) portConflict(pod *v1.Pod) refusal {
	for _, wanted := range hostPorts(pod) {
		for name, s := range n.seats {
			if s.Admitted && slices.ContainsFunc(hostPorts(s.Pod), func(held v1.ContainerPort) bool { return clash(wanted, held) }) {
				return refusal{"NodePorts", fmt.Sprintf("Host port %d/%s is taken by pod %s.", wanted.HostPort, wanted.Protocol, name)}
			}
		}
	}
	return refusal{}
}

func hostPorts(pod *v1.Pod) []v1.ContainerPort {
	var ports []v1.ContainerPort
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func clash(a, b v1.ContainerPort) bool {
	everywhere := func(hostIP string) bool {
		address, err := netip.ParseAddr(hostIP)
		return err != nil || address.IsUnspecified()
	}
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a.HostIP) || everywhere(b.HostIP))
}
