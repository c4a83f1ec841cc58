package node

import (
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
)

// Request is a pod's claim to a place on the node.
type Request struct {
	Pod *v1.Pod
	// Admitted says that the pod has its place already, and keeps it whether or not it fits.
	Admitted bool
	// Since is when it got that place.
	Since time.Time
	// Leaving says that it is about to give that place up.
	Leaving bool
	// Returning says that the pod follows one that was evicted.
	Returning bool
	// Bound says that a control plane has placed the pod. Only room, ports and pressure count, and a refusal is final.
	Bound  bool
	Tenant Tenant
}

// Tenant hears what is decided about a pod. Its methods are called with the node locked, and must not block.
type Tenant interface {
	// Admit gives the spec to run: the declared one, completed.
	Admit(v1.PodSpec)
	// Refuse says why the pod has to wait. It is admitted by itself when that has changed.
	Refuse(reason, message string)
	// Evict asks the pod to stop. It keeps its place until Release.
	Evict(Eviction)
}

// Eviction is why and how quickly a pod must leave.
type Eviction struct {
	Reason, Message string
	// MaxGrace shortens the pod's own grace period.
	MaxGrace *time.Duration
	// Abrupt kills at once, with no hook and no stop signal.
	Abrupt bool
}

// Request asks for a place, or brings the node up to date about a pod that has asked. A pod that replaces another of its
// name gets the first chance at that one's place.
func (n *Node) Request(request Request) {
	name := types.NamespacedName{Namespace: request.Pod.Namespace, Name: request.Pod.Name}
	n.mu.Lock()
	defer n.mu.Unlock()
	previous := n.seats[name]
	if previous != nil && previous.Pod.UID == request.Pod.UID {
		delete(n.proposals, previous)
		relabelled := !maps.Equal(previous.Pod.Labels, request.Pod.Labels)
		if previous.setMetadata(request.Pod.ObjectMeta); relabelled {
			n.admitWaiting()
		}
		return
	}
	freed := n.unseat(previous)
	s := newSeat(request, n.policies)
	n.seats[name] = s
	switch {
	case s.Admitted:
		n.occupy(s)
	case s.Bound:
		n.decideBound(s)
	default:
		// The same spec again is a pod that was deleted, and that comes back as a newcomer.
		if freed && previous.Admitted && !previous.Leaving && !equality.Semantic.DeepEqual(previous.Pod.Spec, n.specOf(s)) {
			s.edited, s.Since = true, previous.Since
		}
		n.enqueue(s)
	}
	if freed {
		n.admitWaiting()
	}
}

// Withdraw says that a name will be released once its pod has stopped, so that nothing is preempted to make room that
// is coming free.
func (n *Node) Withdraw(name types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch s := n.seats[name]; {
	case s == nil || s.Bound: // a cluster's pod has the name, and stays
	case s.Admitted:
		n.markLeaving(s)
	case n.unseat(s):
		n.admitWaiting()
	}
}

// Release gives up a name's place, or its wait for one.
func (n *Node) Release(name types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unseat(n.seats[name]) {
		n.admitWaiting()
	}
}

// Evict asks an admitted pod to leave, and reports whether there is one with this UID.
func (n *Node) Evict(uid types.UID, eviction Eviction) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for s := range n.present.members {
		if s.Pod.UID == uid {
			n.evict(s, eviction)
			return true
		}
	}
	return false
}

// Residents are the admitted pods, in no order, with the specs that they run with. The caller must not change them.
func (n *Node) Residents() []*v1.Pod {
	n.mu.Lock()
	defer n.mu.Unlock()
	pods := make([]*v1.Pod, 0, len(n.present.members))
	for s := range n.present.members {
		pods = append(pods, s.Pod)
	}
	return pods
}

// Requested is the sum of the admitted pods' requests, and their number.
func (n *Node) Requested() v1.ResourceList {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.present.requested.DeepCopy()
}

func (n *Node) specOf(s *seat) v1.PodSpec {
	spec := s.Pod.Spec
	spec.NodeName = n.config.Name
	return spec
}

func (n *Node) admit(s *seat) {
	n.waiting.Delete(s)
	pod := *s.Pod
	pod.Spec = n.specOf(s)
	s.Pod, s.declared, s.Admitted = &pod, nil, true
	if !s.edited {
		s.Since = time.Now()
	}
	s.Tenant.Admit(pod.Spec)
	n.occupy(s)
}

func (n *Node) occupy(s *seat) {
	n.present.add(s)
	if !s.Leaving {
		n.future.add(s)
	}
	n.chargeQuotas(s, add)
	n.scheduleExpulsion(s)
}

// unseat forgets a seat, if any, and reports whether that has freed room.
func (n *Node) unseat(s *seat) (freed bool) {
	if s == nil {
		return false
	}
	freed = s.Admitted || n.holders.Has(s)
	delete(n.seats, s.name())
	delete(n.proposals, s)
	n.waiting.Delete(s)
	n.holders.Delete(s)
	n.present.remove(s)
	n.future.remove(s)
	s.cancelExpulsion()
	if s.Admitted {
		n.chargeQuotas(s, deduct)
	}
	return freed
}

func (n *Node) evict(s *seat, eviction Eviction) {
	n.markLeaving(s)
	s.Tenant.Evict(eviction)
}

func (n *Node) markLeaving(s *seat) {
	s.Leaving = true
	delete(n.proposals, s)
	n.future.remove(s)
	s.cancelExpulsion()
}
