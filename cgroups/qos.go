package cgroups

import (
	"math"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// qosResources are the only ones that decide a pod's class.
var qosResources = []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory}

// Values of oom_score_adj. The kernel kills the highest first.
const (
	holderScore       = -998
	guaranteedScore   = -997
	minBurstableScore = 3 // above a Guaranteed container that fills the machine
	maxBurstableScore = 999
	bestEffortScore   = 1000
)

// QOSClass returns a defaulted pod's class. One that its status already states is taken as it is.
func QOSClass(pod *v1.Pod) v1.PodQOSClass {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass
	}
	blocks := containerResources(pod)
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		blocks = []v1.ResourceRequirements{*pod.Spec.Resources}
	}
	asks, exact := false, true
	for _, block := range blocks {
		for _, name := range qosResources {
			asks = asks || positive(block.Requests, name) || positive(block.Limits, name)
			exact = exact && positive(block.Limits, name) && block.Limits[name].Equal(block.Requests[name])
		}
	}
	switch {
	case !asks:
		return v1.PodQOSBestEffort
	case exact:
		return v1.PodQOSGuaranteed
	default:
		return v1.PodQOSBurstable
	}
}

// oomScore returns a container's oom_score_adj on a machine with that many bytes of memory.
func oomScore(pod *v1.Pod, c *v1.Container, machineMemory int64) int {
	switch class := QOSClass(pod); {
	case class == v1.PodQOSGuaranteed, pod.Spec.PriorityClassName == "system-node-critical":
		return guaranteedScore
	case class == v1.PodQOSBestEffort:
		return bestEffortScore
	}
	request := memoryBytes(c.Resources.Requests)
	if isSidecar(pod, c) {
		// A sidecar must not go before every container that it serves.
		smallest := int64(math.MaxInt64)
		for i := range pod.Spec.Containers {
			smallest = min(smallest, memoryBytes(pod.Spec.Containers[i].Resources.Requests))
		}
		request = max(request, smallest)
	}
	request = min(request, machineMemory) + min(unclaimedShare(pod), machineMemory)
	return int(min(max(1000-1000*request/machineMemory, minBurstableScore), maxBurstableScore))
}

// unclaimedShare is each container's part of the pod-level memory request that no container asks for.
func unclaimedShare(pod *v1.Pod) int64 {
	claimed := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	unclaimed := max(memoryBytes(podLevel(pod).Requests)-memoryBytes(claimed), 0)
	return unclaimed / int64(max(len(pod.Spec.InitContainers)+len(pod.Spec.Containers), 1))
}

func isSidecar(pod *v1.Pod, c *v1.Container) bool {
	for i := range pod.Spec.InitContainers {
		if pod.Spec.InitContainers[i].Name == c.Name {
			return c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
		}
	}
	return false
}
