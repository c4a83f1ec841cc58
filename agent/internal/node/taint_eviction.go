package node

import (
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// nextTaintEviction finds the NoExecute taint that a pod stops tolerating first, and when. Time counts from the later of the
// taint's arrival and the pod's, both of which are on disk.
func nextTaintEviction(tolerations []v1.Toleration, since time.Time, taints []v1.Taint) (cause *v1.Taint, at time.Time) {
	for _, taint := range taints {
		if taint.Effect != v1.TaintEffectNoExecute {
			continue
		}
		if period, limited := tolerationPeriod(taint, tolerations); limited {
			start := slices.MaxFunc([]time.Time{taint.TimeAdded.Time, since}, time.Time.Compare)
			if end := start.Add(period); cause == nil || end.Before(at) {
				cause, at = &taint, end
			}
		}
	}
	return cause, at
}

// tolerationPeriod goes by the first toleration that matches, as Kubernetes does.
func tolerationPeriod(taint v1.Taint, tolerations []v1.Toleration) (period time.Duration, limited bool) {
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

// evictedAtOnce refuses a pod that would be evicted at once. Only a newcomer gets its tolerationSeconds afresh: one that
// did so on each return would come and go for ever.
func evictedAtOnce(info *podInfo, node *v1.Node, now time.Time) refusal {
	since := now
	if info.Returning || !info.Since.IsZero() {
		since = info.Since
	}
	if taint, at := nextTaintEviction(info.Pod.Spec.Tolerations, since, node.Spec.Taints); taint != nil && !at.After(now) {
		return refuse(reasonTaint, "The node has the taint %s, which the pod does not tolerate, or no longer.", taint.ToString())
	}
	return refusal{}
}

func (n *Node) enforceTaints() {
	for info := range n.admitted.members {
		n.scheduleTaintEviction(info)
	}
}

// scheduleTaintEviction evicts a pod whose time under a NoExecute taint is up, or looks again when it will be.
func (n *Node) scheduleTaintEviction(info *podInfo) {
	info.cancelTaintEviction()
	taint, at := nextTaintEviction(info.Pod.Spec.Tolerations, info.Since, n.object.Spec.Taints)
	switch {
	case taint == nil || info.Bound || info.Leaving || !n.admitted.members.Has(info):
	case at.After(time.Now()):
		info.taintEviction = time.AfterFunc(time.Until(at), func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.scheduleTaintEviction(info)
		})
	default:
		n.evict(info, Eviction{Reason: "Evicted", Message: "The node has the taint " + taint.ToString() + ", which the pod does not tolerate, or no longer."})
	}
}

func (info *podInfo) cancelTaintEviction() {
	if info.taintEviction != nil {
		info.taintEviction.Stop()
	}
}
