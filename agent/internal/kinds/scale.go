package kinds

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ScaledFields finds what a Scale is made of, in an object of a Scalable kind.
func ScaledFields(workload Object) (wanted **int32, running int32, selector *metav1.LabelSelector) {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return &w.Spec.Replicas, w.Status.Replicas, w.Spec.Selector
	case *appsv1.ReplicaSet:
		return &w.Spec.Replicas, w.Status.Replicas, w.Spec.Selector
	case *appsv1.StatefulSet:
		return &w.Spec.Replicas, w.Status.Replicas, w.Spec.Selector
	case *v1.ReplicationController:
		return &w.Spec.Replicas, w.Status.Replicas, metav1.SetAsLabelSelector(w.Spec.Selector)
	}
	panic(fmt.Sprintf("%T is registered as Scalable, and has no case here", workload))
}

// Replicas is how many pods an admitted object of a Scalable kind wants.
func Replicas(workload Object) int32 {
	wanted, _, _ := ScaledFields(workload)
	return **wanted
}
