package node

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// crowdedOut is what keeps a pod from joining a crowd, and that fewer members would cure.
func (at site) crowdedOut(s *seat, c *crowd) refusal {
	if why := lackOfRoom(s.requests, c.requested, at.node.Status.Allocatable); why != (refusal{}) {
		return why
	}
	if why := portConflict(s, c); why != (refusal{}) {
		return why
	}
	if foes := at.foes(s, c); len(foes) > 0 {
		return refuse("PodAntiAffinity", "Required pod anti-affinity keeps the pod apart from %s.", slices.MinFunc(foes, seatsByPrecedence).name())
	}
	return refusal{}
}

func lackOfRoom(requests, requested, allocatable v1.ResourceList) refusal {
	for _, name := range namesOf(requests) {
		wanted, used, total := requests[name], requested[name], allocatable[name]
		if _, over := excess(wanted, used, total); over {
			return refuse("OutOf"+string(name),
				"Insufficient %s: the pod requests %s, other pods have %s, and the node can allocate %s.", name, wanted.String(), used.String(), total.String())
		}
	}
	return refusal{}
}

func portConflict(s *seat, c *crowd) refusal {
	for _, port := range s.ports {
		if owners := portOwners(port, c); len(owners) > 0 {
			return refuse("NodePorts", "Host port %d/%s is taken by pod %s.", port.HostPort, port.Protocol, slices.MinFunc(owners, seatsByPrecedence).name())
		}
	}
	return refusal{}
}

func portOwners(wanted v1.ContainerPort, c *crowd) (owners []*seat) {
	for member := range c.withPorts {
		if slices.ContainsFunc(member.ports, func(held v1.ContainerPort) bool { return clash(wanted, held) }) {
			owners = append(owners, member)
		}
	}
	return owners
}

// hostPorts counts what a scheduler counts, which leaves out the init containers that end.
func hostPorts(pod *v1.Pod) []v1.ContainerPort {
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") != v1.ContainerRestartPolicyAlways
	})
	var ports []v1.ContainerPort
	for _, c := range slices.Concat(sidecars, pod.Spec.Containers) {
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
