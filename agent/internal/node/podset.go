package node

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// podSet is pods that share the node, indexed so that most new pods can be checked without visiting them all.
type podSet struct {
	members          sets.Set[*podInfo]
	requested        v1.ResourceList
	withPorts        sets.Set[*podInfo]
	withAntiAffinity sets.Set[*podInfo]
	priorities       map[int32]int // how many members have each
}

func newPodSet() *podSet {
	return &podSet{
		members: sets.New[*podInfo](), withPorts: sets.New[*podInfo](), withAntiAffinity: sets.New[*podInfo](),
		requested: v1.ResourceList{}, priorities: map[int32]int{},
	}
}

func (set *podSet) add(info *podInfo) {
	set.members.Insert(info)
	add(set.requested, info.requests)
	set.priorities[info.priority()]++
	if len(info.ports) > 0 {
		set.withPorts.Insert(info)
	}
	if len(info.antiAffinity) > 0 {
		set.withAntiAffinity.Insert(info)
	}
}

func (set *podSet) remove(info *podInfo) {
	if !set.members.Has(info) {
		return
	}
	set.members.Delete(info)
	set.withPorts.Delete(info)
	set.withAntiAffinity.Delete(info)
	deduct(set.requested, info.requests)
	if set.priorities[info.priority()]--; set.priorities[info.priority()] == 0 {
		delete(set.priorities, info.priority())
	}
}

func (set *podSet) hasBelow(priority int32) bool {
	for other := range set.priorities {
		if other < priority {
			return true
		}
	}
	return false
}
