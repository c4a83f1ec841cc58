package node

import (
	"math"
	"time"

	v1 "k8s.io/api/core/v1"
)

// expulsion finds the NoExecute taint that a pod stops tolerating first, and when. Time counts from when the taint was
// added, so neither a restart of the agent nor a successor of the pod starts it anew.
func expulsion(tolerations []v1.Toleration, taints []v1.Taint) (cause *v1.Taint, at time.Time) {
	for _, taint := range taints {
		if taint.Effect != v1.TaintEffectNoExecute {
			continue
		}
		if patience, limited := patienceWith(taint, tolerations); limited {
			if end := taint.TimeAdded.Add(patience); cause == nil || end.Before(at) {
				cause, at = &taint, end
			}
		}
	}
	return cause, at
}

// patienceWith goes by the first toleration that matches, as Kubernetes does.
func patienceWith(taint v1.Taint, tolerations []v1.Toleration) (patience time.Duration, limited bool) {
	for _, toleration := range tolerations {
		if !tolerates(taint, toleration) {
			continue
		}
		if toleration.TolerationSeconds == nil {
			return 0, false
		}
		return time.Duration(min(max(*toleration.TolerationSeconds, 0), math.MaxInt32)) * time.Second, true
	}
	return 0, true
}

// enforceTaints evicts the pods whose time under a NoExecute taint is up.
func (n *Node) enforceTaints() {
	for _, s := range n.seats {
		if taint, at := expulsion(s.Pod.Spec.Tolerations, n.object.Spec.Taints); s.Admitted && !s.Bound && taint != nil && !at.After(time.Now()) {
			s.Tenant.Evict(Eviction{Reason: "Evicted", Message: "The node has the taint " + taint.ToString() + "."})
		}
	}
}
