package disruption

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func selected(budget *policyv1.PodDisruptionBudget, pods ...*v1.Pod) []*v1.Pod {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil { // admission has checked it
		return nil
	}
	return slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool {
		return pod.Namespace != budget.Namespace || store.FromCluster(pod) || !selector.Matches(labels.Set(pod.Labels))
	})
}

// statusOf works out a budget's status from the pods of its namespace. The caller holds the lock.
func (b *Budgets) statusOf(budget *policyv1.PodDisruptionBudget, pods []*v1.Pod) policyv1.PodDisruptionBudgetStatus {
	pods = selected(budget, pods...)
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation}
	for _, pod := range pods {
		if store.Holds(pod, v1.PodReady) && !store.Ending(pod) && !b.evicted[pod.UID] {
			status.CurrentHealthy++
		}
	}
	var err error
	if status.ExpectedPods, status.DesiredHealthy, err = b.expect(budget.Spec, pods); status.ExpectedPods > 0 {
		status.DisruptionsAllowed = max(status.CurrentHealthy-status.DesiredHealthy, 0)
	}
	allowed := metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, ObservedGeneration: budget.Generation,
		Status: metav1.ConditionFalse, Reason: policyv1.InsufficientPodsReason,
	}
	if err != nil {
		allowed.Reason, allowed.Message = policyv1.SyncFailedReason, err.Error()
	} else if status.DisruptionsAllowed > 0 {
		allowed.Status, allowed.Reason = metav1.ConditionTrue, policyv1.SufficientPodsReason
	}
	if served, ok := b.table.Get(budget.Namespace, budget.Name); ok {
		status.Conditions = slices.Clone(served.Status.Conditions) // for the time of the last transition
	}
	meta.SetStatusCondition(&status.Conditions, allowed)
	return status
}

// expect says how many pods there should be, and how many of them must stay healthy. A percentage is rounded up.
func (b *Budgets) expect(spec policyv1.PodDisruptionBudgetSpec, pods []*v1.Pod) (expected, desired int32, err error) {
	if spec.MinAvailable == nil && spec.MaxUnavailable == nil {
		return 0, 0, nil
	}
	if spec.MinAvailable != nil && spec.MinAvailable.Type == intstr.Int {
		return int32(len(pods)), spec.MinAvailable.IntVal, nil
	}
	if expected, err = b.replicasBehind(pods); err != nil {
		return 0, 0, err
	}
	if spec.MinAvailable != nil {
		available, err := intstr.GetScaledValueFromIntOrPercent(spec.MinAvailable, int(expected), true)
		return expected, int32(available), err
	}
	unavailable, err := intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, int(expected), true)
	return expected, max(expected-int32(unavailable), 0), err
}

// replicasBehind adds up the replicas of the pods' workloads. A pod that has none adds nothing, as in Kubernetes.
func (b *Budgets) replicasBehind(pods []*v1.Pod) (sum int32, err error) {
	counted := map[types.UID]bool{}
	for _, pod := range pods {
		if metav1.GetControllerOfNoCopy(pod) == nil {
			continue
		}
		workload := b.scalableOwner(pod)
		if workload == nil && store.Ending(pod) { // its workload has just been deleted
			continue
		} else if workload == nil {
			return 0, fmt.Errorf("pod %s belongs to no workload that has replicas; give minAvailable as a number", pod.Name)
		}
		if deployment := b.scalableOwner(workload); deployment != nil {
			workload = deployment
		}
		if !counted[workload.GetUID()] {
			counted[workload.GetUID()] = true
			sum += kinds.Replicas(workload)
		}
	}
	return sum, nil
}

func (b *Budgets) scalableOwner(object store.Object) store.Object {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || kinds.Named(owner.Kind) == nil || !kinds.Named(owner.Kind).Scalable {
		return nil
	}
	workload, _ := b.store.Table(kinds.Named(owner.Kind)).Get(object.GetNamespace(), owner.Name)
	return workload
}
