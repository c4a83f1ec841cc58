package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// messagePeriod is the most often that waiting pods get a new message for an unchanged reason. Without it, each pod that came
// or went would rewrite the status of every pod that waits.
const messagePeriod = time.Second

// loadPolicies reads the store's policies. Until it is first called no new pod is admitted, since its defaults and
// priority are unknown.
func (n *Node) loadPolicies() {
	n.policiesVersion = n.lastPolicyChange()
	tables := n.config.Store
	n.policies = NewPolicies(tables.PriorityClasses.List(""), tables.LimitRanges.List(""), tables.ResourceQuotas.List(""))
	n.policies.checkAllowed = n.config.CheckAllowed
	n.recountQuotas()
	for s := range n.nominated {
		n.projected.remove(s) // while it has the requests that it was counted with
	}
	for s := range n.waiting {
		s.complete(n.policies)
	}
	for _, p := range n.proposals {
		for _, s := range p.successors {
			s.complete(n.policies)
		}
	}
	n.admitWaiting()
}

// SortByPrecedence puts declared pods in the order in which they should ask for room, so that none is admitted only to
// be preempted by the next.
func (n *Node) SortByPrecedence(pods []*v1.Pod) {
	n.mu.Lock()
	policies := n.policies
	n.mu.Unlock()
	if policies == nil {
		policies = NewPolicies(n.config.Store.PriorityClasses.List(""), nil, nil)
	}
	priority := func(pod *v1.Pod) int32 {
		spec := pod.Spec
		policies.resolvePriority(&spec)
		return *spec.Priority
	}
	slices.SortFunc(pods, func(a, b *v1.Pod) int { return cmp.Or(cmp.Compare(priority(b), priority(a)), ByPrecedence(a, b)) })
}

// enqueue considers a new pod, and the others only where it can change the decision about them.
func (n *Node) enqueue(s *podInfo) {
	n.waiting.Insert(s)
	if n.policies == nil {
		return
	}
	for nominee := range n.nominated {
		if s.succession == insteadOfPredecessor || nominee.priority() < s.priority() {
			n.admitWaiting()
			return
		}
	}
	if n.consider(s); n.awaited(s) {
		n.admitWaiting()
	}
}

// admitWaiting considers every waiting pod. Room is held anew each time, so a nomination binds only the pods behind it.
func (n *Node) admitWaiting() {
	for again := n.policies != nil; again; {
		again = false
		for s := range n.nominated {
			n.projected.remove(s)
		}
		clear(n.nominated)
		for _, s := range n.queue() {
			n.consider(s)
			again = again || n.awaited(s)
		}
	}
	n.reviewProposals()
}

// awaited reports whether s has been admitted, and another pod was refused for want of one like it.
func (n *Node) awaited(s *podInfo) bool {
	if !s.Admitted {
		return false
	}
	for other := range n.waiting {
		if other.refusal.reason == reasonPodAffinity && n.topology().selectsAll(other.affinity, s.Pod) {
			return true
		}
	}
	return false
}

func (n *Node) topology() topology { return topology{n.object, n.namespaceLabels, n.exclusiveClaim} }

func (n *Node) consider(s *podInfo) {
	if s.isPlaceholder() {
		n.nominatePlaceholder(s)
		return
	}
	why := n.objection(s)
	if why == (refusal{}) {
		why = n.makeRoom(s)
	}
	if why == (refusal{}) {
		n.admit(s)
		return
	}
	n.reportRefusal(s, why)
}

// objection is what stands against a pod that no preemption could remove.
func (n *Node) objection(s *podInfo) refusal {
	if why := cmp.Or(s.violation, wrongNode(&s.Pod.Spec, n.object), evictedAtOnce(s, n.object, time.Now())); why != (refusal{}) {
		return why
	}
	if s.succession == newcomer {
		if why := cmp.Or(untolerated(&s.Pod.Spec, n.object, v1.TaintEffectNoSchedule), cordoned(&s.Pod.Spec, n.object), n.pressed(s)); why != (refusal{}) {
			return why
		}
	}
	return cmp.Or(n.overQuota(s), n.topology().unmetAffinity(s, n.admitted))
}

// makeRoom returns nothing if a pod fits now. If it will once others have left, or can be made to, the room is held.
func (n *Node) makeRoom(s *podInfo) refusal {
	if why := n.preemptFor(s); why != (refusal{}) {
		return why
	}
	why := n.topology().conflict(s, n.admitted)
	if why != (refusal{}) {
		n.nominate(s)
		why.message += " Pods that are stopping will make room, which is held for this one."
	}
	return why
}

// preemptFor evicts the pods that would still be in the way of s when those that are leaving have gone, or says why that would not be enough.
func (n *Node) preemptFor(s *podInfo) refusal {
	why := n.topology().conflict(s, n.projected)
	if why == (refusal{}) {
		return why
	}
	victims := n.topology().victims(s, n.projected)
	if victims == nil {
		return why
	}
	for _, victim := range victims {
		n.evict(victim, Eviction{Reason: "Preempted", Message: fmt.Sprintf(
			"The pod, of priority %d, makes room for %s, of priority %d. %s", victim.priority(), s.name(), s.priority(), why.message)})
	}
	return refusal{}
}

func (n *Node) nominate(s *podInfo) {
	n.nominated.Insert(s)
	n.projected.add(s)
}

func (n *Node) decideBound(s *podInfo) {
	// An extended resource may be known only to the control plane, which then counts it.
	requests := maps.Clone(s.requests)
	maps.DeleteFunc(requests, func(name v1.ResourceName, _ resource.Quantity) bool {
		_, listed := n.status.Allocatable[name]
		return !listed && strings.Contains(string(name), "/")
	})
	why := cmp.Or(n.pressed(s), lackOfRoom(requests, n.admitted.requested, n.status.Allocatable), portConflict(s, n.admitted))
	if why == (refusal{}) {
		n.admit(s)
		return
	}
	n.removePod(s)
	s.Handler.Refuse(why.reason, why.message)
}

// reportRefusal passes a new reason on at once, and a new message for the same reason soon.
func (n *Node) reportRefusal(s *podInfo, why refusal) {
	s.refusal = why
	if why.reason != s.reported.reason {
		s.reported = why
		s.Handler.Refuse(why.reason, why.message)
	} else if why != s.reported && !n.messagesDue {
		n.messagesDue = true
		time.AfterFunc(messagePeriod, n.reportMessages)
	}
}

func (n *Node) reportMessages() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.messagesDue = false
	for s := range n.waiting {
		if s.reported != s.refusal {
			s.reported = s.refusal
			s.Handler.Refuse(s.reported.reason, s.reported.message)
		}
	}
}
