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

func (c *podSet) add(s *podInfo) {
	c.members.Insert(s)
	add(c.requested, s.requests)
	c.priorities[s.priority()]++
	if len(s.ports) > 0 {
		c.withPorts.Insert(s)
	}
	if len(s.antiAffinity) > 0 {
		c.withAntiAffinity.Insert(s)
	}
}

func (c *podSet) remove(s *podInfo) {
	if !c.members.Has(s) {
		return
	}
	c.members.Delete(s)
	c.withPorts.Delete(s)
	c.withAntiAffinity.Delete(s)
	deduct(c.requested, s.requests)
	if c.priorities[s.priority()]--; c.priorities[s.priority()] == 0 {
		delete(c.priorities, s.priority())
	}
}

func (c *podSet) hasBelow(priority int32) bool {
	for other := range c.priorities {
		if other < priority {
			return true
		}
	}
	return false
}
