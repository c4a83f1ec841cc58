package node

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// conflict is what keeps a pod from running beside a set of others, and that removing some would cure.
func (at topology) conflict(info *podInfo, set *podSet) refusal {
	if why := lackOfRoom(info.requests, set.requested, at.node.Status.Allocatable); why != (refusal{}) {
		return why
	}
	if why := portConflict(info, set); why != (refusal{}) {
		return why
	}
	for _, claim := range info.claims {
		if users := at.exclusiveUsers(claim, info, set); len(users) > 0 {
			return refuse("VolumeRestrictions", "Claim %s is ReadWriteOncePod, and in use by pod %s.", claim, slices.MinFunc(users, infosByPrecedence).name())
		}
	}
	if others := at.antiAffinityConflicts(info, set); len(others) > 0 {
		return refuse("PodAntiAffinity", "Required pod anti-affinity keeps the pod apart from %s.", slices.MinFunc(others, infosByPrecedence).name())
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

func portConflict(info *podInfo, set *podSet) refusal {
	for _, port := range info.ports {
		if owners := portOwners(port, set); len(owners) > 0 {
			return refuse("NodePorts", "Host port %d/%s is taken by pod %s.", port.HostPort, port.Protocol, slices.MinFunc(owners, infosByPrecedence).name())
		}
	}
	return refusal{}
}

func portOwners(wanted v1.ContainerPort, set *podSet) (owners []*podInfo) {
	for member := range set.withPorts {
		if slices.ContainsFunc(member.ports, func(held v1.ContainerPort) bool { return portsOverlap(wanted, held) }) {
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

func portsOverlap(a, b v1.ContainerPort) bool {
	everywhere := func(hostIP string) bool {
		address, err := netip.ParseAddr(hostIP)
		return err != nil || address.IsUnspecified()
	}
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a.HostIP) || everywhere(b.HostIP))
}

func claimNames(pod *v1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		}
	}
	return names
}

func (n *Node) exclusiveClaim(namespace, name string) bool {
	claim, ok := n.config.Store.Claims.Get(namespace, name)
	return ok && slices.Contains(claim.Spec.AccessModes, v1.ReadWriteOncePod)
}

// exclusiveUsers returns the members that use a claim of the pod, if it serves one pod at a time.
func (at topology) exclusiveUsers(claim string, info *podInfo, set *podSet) (users []*podInfo) {
	if !at.exclusiveClaim(info.Pod.Namespace, claim) {
		return nil
	}
	for member := range set.members {
		if member.Pod.Namespace == info.Pod.Namespace && slices.Contains(member.claims, claim) {
			users = append(users, member)
		}
	}
	return users
}
