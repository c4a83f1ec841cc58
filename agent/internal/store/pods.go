package store

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Finished says that none of a pod's containers will run again.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Ending says that a pod has finished, or has been deleted or evicted.
func Ending(pod *v1.Pod) bool {
	return Finished(pod) || pod.DeletionTimestamp != nil || Holds(pod, v1.DisruptionTarget)
}

// Holds says that a condition of a pod is True.
func Holds(pod *v1.Pod, condition v1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == condition && c.Status == v1.ConditionTrue })
}

// PodReference is the subject of a pod's events.
func PodReference(pod *v1.Pod) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}
