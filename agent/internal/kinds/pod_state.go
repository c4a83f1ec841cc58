package kinds

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Finished says that none of a pod's containers will run again.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Holds says that a condition of a pod is True.
func Holds(pod *v1.Pod, condition v1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == condition && c.Status == v1.ConditionTrue })
}

// AmendedSpec is a spec with the fields of a later version that can change in place.
func AmendedSpec(spec v1.PodSpec, later *v1.PodSpec) v1.PodSpec {
	withImages := func(containers, later []v1.Container) []v1.Container {
		containers = slices.Clone(containers)
		for i := range min(len(containers), len(later)) {
			containers[i].Image = later[i].Image
		}
		return containers
	}
	spec.InitContainers = withImages(spec.InitContainers, later.InitContainers)
	spec.Containers = withImages(spec.Containers, later.Containers)
	spec.ActiveDeadlineSeconds, spec.Tolerations = later.ActiveDeadlineSeconds, later.Tolerations
	return spec
}
