package cgroups

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30

	referenceMemory = 24681188 << 10
)

// list parses "cpu=100m memory=1Gi".
func list(text string) v1.ResourceList {
	resources := v1.ResourceList{}
	for _, entry := range strings.Fields(text) {
		name, amount, _ := strings.Cut(entry, "=")
		resources[v1.ResourceName(name)] = resource.MustParse(amount)
	}
	return resources
}

func block(requests, limits string) v1.ResourceRequirements {
	return v1.ResourceRequirements{Requests: list(requests), Limits: list(limits)}
}

// container makes a plain init container if the name starts with "init", and a sidecar for "sidecar".
func container(name, requests, limits string) v1.Container {
	c := v1.Container{Name: name, Resources: block(requests, limits)}
	if strings.HasPrefix(name, "sidecar") {
		c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	}
	return c
}

func newPod(uid string, containers ...v1.Container) *v1.Pod {
	pod := &v1.Pod{}
	pod.UID = types.UID(uid)
	for _, c := range containers {
		if strings.HasPrefix(c.Name, "init") || c.RestartPolicy != nil {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		} else {
			pod.Spec.Containers = append(pod.Spec.Containers, c)
		}
	}
	return pod
}

func withPodLevel(pod *v1.Pod, requests, limits string) *v1.Pod {
	pod.Spec.Resources = new(block(requests, limits))
	return pod
}

func allContainers(pod *v1.Pod) []v1.Container {
	return append(append([]v1.Container{}, pod.Spec.InitContainers...), pod.Spec.Containers...)
}

// values are cpu.shares, cpu.cfs_quota_us and memory.limit_in_bytes, with 0 for no limit.
type values struct{ shares, quota, memory int64 }

func valuesOf(l Limits) values { return values{l.CPUShares, l.CPUQuota, l.Memory} }

// references are pods with the values that kubelet 1.34.3 gave them on a machine with
// referenceMemory. The containers' values and OOM scores are in order, init containers first.
var references = []struct {
	pod        *v1.Pod
	class      v1.PodQOSClass
	want       values
	containers []values
	scores     []int
}{
	{
		newPod("best-effort", container("a", "", "")),
		v1.PodQOSBestEffort, values{2, 0, 0}, []values{{2, 0, 0}}, []int{1000},
	},
	{
		newPod("with-init",
			container("init", "cpu=400m memory=128Mi", "cpu=800m memory=256Mi"),
			container("a", "cpu=100m memory=32Mi", "cpu=200m memory=64Mi"),
			container("b", "cpu=50m memory=16Mi", "cpu=100m memory=32Mi")),
		v1.PodQOSBurstable, values{409, 80000, 268435456},
		[]values{{409, 80000, 268435456}, {102, 20000, 67108864}, {51, 10000, 33554432}}, []int{995, 999, 999},
	},
	{
		newPod("partly_limited",
			container("a", "cpu=1m memory=10M", "cpu=5m memory=33333333"),
			container("b", "cpu=10m memory=1Gi", "")),
		v1.PodQOSBurstable, values{11, 0, 0}, []values{{2, 1000, 33333333}, {10, 0, 0}}, []int{999, 958},
	},
	{
		newPod("with-sidecar",
			container("sidecar", "cpu=50m memory=16Mi", "cpu=100m memory=32Mi"),
			container("init", "cpu=300m memory=32Mi", "cpu=350m memory=160Mi"),
			container("a", "cpu=200m memory=64Mi", "cpu=400m memory=128Mi")),
		v1.PodQOSBurstable, values{358, 50000, 201326592},
		[]values{{51, 10000, 33554432}, {307, 35000, 167772160}, {204, 40000, 134217728}}, []int{998, 999, 998},
	},
	{
		newPod("guaranteed",
			container("a", "cpu=250m memory=64Mi", "cpu=250m memory=64Mi"),
			container("b", "cpu=100m memory=32Mi", "cpu=100m memory=32Mi")),
		v1.PodQOSGuaranteed, values{358, 35000, 100663296},
		[]values{{256, 25000, 67108864}, {102, 10000, 33554432}}, []int{-997, -997},
	},
}
