package node

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1"
)

// Request is a pod's claim to a place on the node.
type Request struct {
	Pod *v1.Pod
	// Admitted says that the pod has its place already, and keeps it whether or not it fits.
	Admitted bool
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

// seat is the place that a name holds, or waits for.
type seat struct {
	Request
	requests v1.ResourceList
	refusal  refusal // the last one that the tenant was told
}

type refusal struct{ reason, message string }

// Request asks for a place, or brings the node up to date about a pod that has asked. A pod that replaces another of its
// name gets the first chance at that one's place.
func (n *Node) Request(request Request) {
	name := types.NamespacedName{Namespace: request.Pod.Namespace, Name: request.Pod.Name}
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.seats[name]; s != nil && s.Pod.UID == request.Pod.UID {
		pod := *s.Pod
		pod.ObjectMeta = request.Pod.ObjectMeta
		s.Pod = &pod
		return
	}
	freed := n.unseat(name)
	s := &seat{Request: request, requests: resourcehelper.PodRequests(request.Pod, resourcehelper.PodResourcesOptions{})}
	s.requests[v1.ResourcePods] = count(1)
	n.seats[name] = s
	if s.Admitted {
		n.occupy(s)
	} else {
		n.consider(s)
	}
	if freed {
		n.admitWaiting()
	}
}

// Release gives up a name's place, or its wait for one.
func (n *Node) Release(name types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unseat(name) {
		n.admitWaiting()
	}
}

func (n *Node) unseat(name types.NamespacedName) (freed bool) {
	s := n.seats[name]
	delete(n.seats, name)
	if s == nil || !s.Admitted {
		return false
	}
	n.requested = subtract(n.requested, s.requests)
	return true
}

func (n *Node) occupy(s *seat) {
	s.Admitted = true
	for name, amount := range s.requests {
		total := n.requested[name]
		total.Add(amount)
		n.requested[name] = total
	}
}

func (n *Node) admitWaiting() {
	var waiting []*seat
	for _, s := range n.seats {
		if !s.Admitted {
			waiting = append(waiting, s)
		}
	}
	slices.SortFunc(waiting, func(a, b *seat) int { return ByPrecedence(a.Pod, b.Pod) })
	for _, s := range waiting {
		n.consider(s)
	}
}

func (n *Node) consider(s *seat) {
	switch why := cmp.Or(lackOfRoom(s.requests, n.requested, n.status.Allocatable), n.portConflict(s.Pod)); why {
	case refusal{}:
		n.occupy(s)
		spec := s.Pod.Spec
		spec.NodeName = n.config.Name
		s.Tenant.Admit(spec)
	case s.refusal:
	default:
		s.refusal = why
		s.Tenant.Refuse(why.reason, why.message)
	}
}

// ByPrecedence orders pods that compete for room: by higher priority, then age, then name.
func ByPrecedence(a, b *v1.Pod) int {
	return cmp.Or(
		cmp.Compare(corev1.PodPriority(b), corev1.PodPriority(a)),
		a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
		cmp.Compare(a.Namespace, b.Namespace),
		cmp.Compare(a.Name, b.Name),
	)
}

// PoliciesChanged follows a change to the store's PriorityClasses, LimitRanges or ResourceQuotas.
func (n *Node) PoliciesChanged() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.admitWaiting()
}

// SortByPrecedence puts pods in the order in which they should ask for room.
func (n *Node) SortByPrecedence(pods []*v1.Pod) { slices.SortFunc(pods, ByPrecedence) }

// Residents are the admitted pods, with the specs that they run with. The caller must not change them.
func (n *Node) Residents() (pods []*v1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.seats {
		if s.Admitted {
			pods = append(pods, s.Pod)
		}
	}
	return pods
}

// Evict asks an admitted pod to leave, and reports whether there is one with this UID.
func (n *Node) Evict(uid types.UID, eviction Eviction) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.seats {
		if s.Admitted && s.Pod.UID == uid {
			s.Tenant.Evict(eviction)
			return true
		}
	}
	return false
}

// Requested is the sum of the admitted pods' requests, and their number.
func (n *Node) Requested() v1.ResourceList {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.requested.DeepCopy()
}
