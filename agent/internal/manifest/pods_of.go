package manifest

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/store"
)

// PodsOf finds the spec of an object's pods, if it has any, and how many of them run for good.
func PodsOf(object store.Object) (spec *v1.PodSpec, replicas int32) {
	switch o := object.(type) {
	case *v1.Pod:
		return &o.Spec, 1
	case *appsv1.DaemonSet:
		return &o.Spec.Template.Spec, 1
	case *appsv1.Deployment:
		return &o.Spec.Template.Spec, ptr.Deref(o.Spec.Replicas, 1)
	case *appsv1.ReplicaSet:
		return &o.Spec.Template.Spec, ptr.Deref(o.Spec.Replicas, 1)
	case *appsv1.StatefulSet:
		return &o.Spec.Template.Spec, ptr.Deref(o.Spec.Replicas, 1)
	case *v1.ReplicationController:
		return &o.Spec.Template.Spec, ptr.Deref(o.Spec.Replicas, 1)
	case *batchv1.Job:
		return &o.Spec.Template.Spec, 0
	case *batchv1.CronJob:
		return &o.Spec.JobTemplate.Spec.Template.Spec, 0
	}
	return nil, 0
}
