package node

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// victims are the fewest pods of lower priority without which the pod could run beside the rest, or nil if there are none such.
// Among as few, the lowest priorities go, and then the youngest.
func (at topology) victims(info *podInfo, set *podSet) []*podInfo {
	if ptr.Deref(info.Pod.Spec.PreemptionPolicy, "") == v1.PreemptNever || !set.hasBelow(info.priority()) {
		return nil
	}
	dispensable, needsAffinityMatch := sets.New[*podInfo](), at.needsAffinityMatch(info)
	for member := range set.members {
		if member.Admitted && member.priority() < info.priority() && (!needsAffinityMatch || !at.selectsAll(info.affinity, member.Pod)) {
			dispensable.Insert(member)
		}
	}
	inTheWay := sets.New(at.antiAffinityConflicts(info, set)...)
	for _, port := range info.ports {
		inTheWay.Insert(portOwners(port, set)...)
	}
	for _, claim := range info.claims {
		inTheWay.Insert(at.exclusiveUsers(claim, info, set)...)
	}
	if !dispensable.IsSuperset(inTheWay) {
		return nil
	}
	requested := maps.Clone(set.requested)
	for member := range inTheWay {
		deduct(requested, member.requests)
	}
	candidates := sortedByPrecedence(dispensable.Difference(inTheWay))
	slices.Reverse(candidates)
	chosen, enough := fewestSufficient(shortfall(info.requests, requested, at.node.Status.Allocatable, candidates))
	if !enough {
		return nil
	}
	for _, i := range chosen {
		inTheWay.Insert(candidates[i])
	}
	return sortedByPrecedence(inTheWay)
}

// shortfall gives what is lacking of each resource that is short, and what each candidate would free of those.
func shortfall(wanted, requested, allocatable v1.ResourceList, candidates []*podInfo) (need vector, offers []vector) {
	offers = make([]vector, len(candidates))
	for _, name := range namesOf(wanted) {
		lacking, short := excess(wanted[name], requested[name], allocatable[name])
		if !short {
			continue
		}
		if lacking.Cmp(requested[name]) > 0 { // too much for an empty node, and perhaps for an int64
			return vector{1}, nil
		}
		need = append(need, lacking.MilliValue())
		for i, candidate := range candidates {
			freed := candidate.requests[name]
			offers[i] = append(offers[i], freed.MilliValue())
		}
	}
	return need, offers
}
