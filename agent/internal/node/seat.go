package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1"
)

// seat is the place that a name holds, or waits for. Its Pod has the completed spec, and is replaced, never changed.
type seat struct {
	Request
	declared *v1.PodSpec // kept while the pod waits, to be completed again when the policies change
	edited   bool        // it takes over from a running pod of its name

	// Worked out once, because a waiting pod is considered again and again.
	violation        refusal // of a policy, by the spec alone
	requests         v1.ResourceList
	ports            []v1.ContainerPort
	attracts, repels []podTerm

	refusal, told refusal
	expulsion     *time.Timer
}

// refusal is why a pod has to wait. The zero value is no reason to.
type refusal struct{ reason, message string }

func refuse(reason, format string, figures ...any) refusal {
	return refusal{reason, fmt.Sprintf(format, figures...)}
}

func newSeat(request Request, policies *Policies) *seat {
	s := &seat{Request: request}
	if !s.Admitted && !s.Bound {
		s.declared = &request.Pod.Spec
	}
	s.complete(policies)
	return s
}

func (s *seat) complete(policies *Policies) {
	if s.declared != nil && policies != nil {
		s.Pod, s.violation = policies.complete(&v1.Pod{ObjectMeta: s.Pod.ObjectMeta, Spec: *s.declared})
	}
	s.requests = requestsOf(s.Pod)
	s.requests[v1.ResourcePods] = count(1)
	s.ports = hostPorts(s.Pod)
	s.attracts, s.repels = requiredPodTerms(s.Pod)
}

func (s *seat) setMetadata(metadata metav1.ObjectMeta) {
	s.Pod = &v1.Pod{ObjectMeta: metadata, Spec: s.Pod.Spec}
	s.attracts, s.repels = requiredPodTerms(s.Pod)
}

func (s *seat) name() types.NamespacedName {
	return types.NamespacedName{Namespace: s.Pod.Namespace, Name: s.Pod.Name}
}

func (s *seat) priority() int32 { return corev1.PodPriority(s.Pod) }

func requestsOf(pod *v1.Pod) v1.ResourceList {
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}

func limitsOf(pod *v1.Pod) v1.ResourceList {
	return resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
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

func seatsByPrecedence(a, b *seat) int { return ByPrecedence(a.Pod, b.Pod) }

func inPrecedence(seats sets.Set[*seat]) []*seat {
	return slices.SortedFunc(maps.Keys(seats), seatsByPrecedence)
}
