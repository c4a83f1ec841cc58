package node

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// crowd is a set of pods that share the node, indexed so that an ordinary newcomer is judged without visiting them.
type crowd struct {
	members    sets.Set[*seat]
	requested  v1.ResourceList
	withPorts  sets.Set[*seat]
	repelling  sets.Set[*seat]
	priorities map[int32]int // how many members have each
}

func newCrowd() *crowd {
	return &crowd{
		members: sets.New[*seat](), withPorts: sets.New[*seat](), repelling: sets.New[*seat](),
		requested: v1.ResourceList{}, priorities: map[int32]int{},
	}
}

func (c *crowd) add(s *seat) {
	c.members.Insert(s)
	add(c.requested, s.requests)
	c.priorities[s.priority()]++
	if len(s.ports) > 0 {
		c.withPorts.Insert(s)
	}
	if len(s.repels) > 0 {
		c.repelling.Insert(s)
	}
}

func (c *crowd) remove(s *seat) {
	if !c.members.Has(s) {
		return
	}
	c.members.Delete(s)
	c.withPorts.Delete(s)
	c.repelling.Delete(s)
	deduct(c.requested, s.requests)
	if c.priorities[s.priority()]--; c.priorities[s.priority()] == 0 {
		delete(c.priorities, s.priority())
	}
}

func (c *crowd) hasBelow(priority int32) bool {
	for other := range c.priorities {
		if other < priority {
			return true
		}
	}
	return false
}
