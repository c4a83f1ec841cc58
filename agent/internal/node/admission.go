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
	Tenant    Tenant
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
	switch why := cmp.Or(lackOfRoom(s.requests, n.requested, n.allocatable), n.portConflict(s.Pod)); why {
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
