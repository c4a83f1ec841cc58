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

// figuresEvery is the most often that waiting pods hear new figures for an old reason. Without it, each pod that came
// or went would rewrite the status of every pod that waits.
const figuresEvery = time.Second

// PoliciesChanged follows a change to the store's PriorityClasses, LimitRanges, ResourceQuotas or Namespaces. Until it
// is first called no new pod is admitted, since its defaults and priority are unknown.
func (n *Node) PoliciesChanged() {
	n.mu.Lock()
	defer n.mu.Unlock()
	tables := n.config.Store
	n.policies = NewPolicies(tables.PriorityClasses.List(""), tables.LimitRanges.List(""), tables.ResourceQuotas.List(""))
	n.recountQuotas()
	for s := range n.holders {
		n.future.remove(s) // while it has the requests that it was counted with
	}
	for s := range n.waiting {
		s.complete(n.policies)
	}
	for _, p := range n.proposals {
		p.successor.complete(n.policies)
	}
	n.admitWaiting()
}

// SortByPrecedence puts declared pods in the order in which they should ask for room, so that none is admitted only to
// be preempted by the next.
func (n *Node) SortByPrecedence(pods []*v1.Pod) {
	n.mu.Lock()
	policies := cmp.Or(n.policies, &Policies{})
	n.mu.Unlock()
	priority := func(pod *v1.Pod) int32 {
		spec := pod.Spec
		policies.resolvePriority(&spec)
		return *spec.Priority
	}
	slices.SortFunc(pods, func(a, b *v1.Pod) int { return cmp.Or(cmp.Compare(priority(b), priority(a)), ByPrecedence(a, b)) })
}

// enqueue considers a new pod, and the others only where it can have changed their lot.
func (n *Node) enqueue(s *seat) {
	n.waiting.Insert(s)
	if n.policies == nil {
		return
	}
	for holder := range n.holders {
		if !s.edited && holder.priority() < s.priority() {
			n.admitWaiting()
			return
		}
	}
	if n.consider(s); n.awaited(s) {
		n.admitWaiting()
	}
}

// admitWaiting considers every waiting pod. Room is held anew each time, so a hold binds only the pods behind it.
func (n *Node) admitWaiting() {
	for again := n.policies != nil; again; {
		again = false
		for s := range n.holders {
			n.future.remove(s)
		}
		clear(n.holders)
		for _, s := range inPrecedence(n.waiting) {
			n.consider(s)
			again = again || n.awaited(s)
		}
	}
	n.reviewProposals()
}

// awaited reports whether s has been admitted, and another pod was refused for want of one like it.
func (n *Node) awaited(s *seat) bool {
	if !s.Admitted {
		return false
	}
	for other := range n.waiting {
		if other.refusal.reason == reasonPodAffinity && n.site().selectsAll(other.attracts, s.Pod) {
			return true
		}
	}
	return false
}

func (n *Node) site() site { return site{n.object, n.namespaceLabels} }

func (n *Node) consider(s *seat) {
	why := n.objection(s)
	if why == (refusal{}) {
		why = n.makeRoom(s)
	}
	if why == (refusal{}) {
		n.admit(s)
		return
	}
	s.edited = s.edited && n.holders.Has(s)
	n.tell(s, why)
}

// objection is what stands against a pod that no preemption could remove.
func (n *Node) objection(s *seat) refusal {
	if why := cmp.Or(s.violation, wrongNode(&s.Pod.Spec, n.object), unwelcome(s, n.object, time.Now())); why != (refusal{}) {
		return why
	}
	if !s.edited {
		if why := cmp.Or(untolerated(&s.Pod.Spec, n.object, v1.TaintEffectNoSchedule), cordoned(&s.Pod.Spec, n.object), pressed(s, n.object)); why != (refusal{}) {
			return why
		}
	}
	return cmp.Or(n.overQuota(s), n.site().lacksCompany(s, n.present))
}

// makeRoom returns nothing if a pod fits now. If it will once others have left, or can be made to, the room is held.
func (n *Node) makeRoom(s *seat) refusal {
	if later := n.site().crowdedOut(s, n.future); later != (refusal{}) {
		victims := n.site().victims(s, n.future)
		if victims == nil {
			return later
		}
		for _, victim := range victims {
			n.evict(victim, Eviction{Reason: "Preempted", Message: fmt.Sprintf(
				"The pod, of priority %d, makes room for %s, of priority %d. %s", victim.priority(), s.name(), s.priority(), later.message)})
		}
	}
	why := n.site().crowdedOut(s, n.present)
	if why != (refusal{}) {
		n.holders.Insert(s)
		n.future.add(s)
		why.message += " Pods that are stopping will make room, which is held for this one."
	}
	return why
}

func (n *Node) decideBound(s *seat) {
	// An extended resource may be known only to the control plane, which then counts it.
	requests := maps.Clone(s.requests)
	maps.DeleteFunc(requests, func(name v1.ResourceName, _ resource.Quantity) bool {
		_, listed := n.status.Allocatable[name]
		return !listed && strings.Contains(string(name), "/")
	})
	why := cmp.Or(pressed(s, n.object), lackOfRoom(requests, n.present.requested, n.status.Allocatable), portConflict(s, n.present))
	if why == (refusal{}) {
		n.admit(s)
		return
	}
	n.unseat(s)
	s.Tenant.Refuse(why.reason, why.message)
}

// tell passes a new reason on at once, and new figures soon.
func (n *Node) tell(s *seat, why refusal) {
	s.refusal = why
	if why.reason != s.told.reason {
		s.told = why
		s.Tenant.Refuse(why.reason, why.message)
	} else if why != s.told && !n.figuresDue {
		n.figuresDue = true
		time.AfterFunc(figuresEvery, n.tellFigures)
	}
}

func (n *Node) tellFigures() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.figuresDue = false
	for s := range n.waiting {
		if s.told != s.refusal {
			s.told = s.refusal
			s.Tenant.Refuse(s.told.reason, s.told.message)
		}
	}
}
