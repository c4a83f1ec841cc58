package cgroups

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestValuesEqualTheKubelets(t *testing.T) {
	for _, ref := range references {
		t.Run(string(ref.pod.UID), func(t *testing.T) {
			if class, got := QOSClass(ref.pod), valuesOf(PodLimits(ref.pod)); class != ref.class || got != ref.want {
				t.Errorf("pod: %s %+v, want %s %+v", class, got, ref.class, ref.want)
			}
			for i, c := range allContainers(ref.pod) {
				got, score := valuesOf(ContainerLimits(ref.pod, &c)), oomScore(ref.pod, &c, referenceMemory)
				if got != ref.containers[i] || score != ref.scores[i] {
					t.Errorf("%s: %+v, score %d; want %+v, score %d", c.Name, got, score, ref.containers[i], ref.scores[i])
				}
			}
		})
	}
}

func TestPodLimits(t *testing.T) {
	const both = "cpu=100m memory=1Mi"
	withOverhead := func(pod *v1.Pod) *v1.Pod {
		pod.Spec.Overhead = list("cpu=400m memory=3Mi")
		return pod
	}
	for name, test := range map[string]struct {
		pod   *v1.Pod
		class v1.PodQOSClass
		want  values
	}{
		"zeros and storage count for nothing": {
			newPod("p", container("a", "cpu=0 ephemeral-storage=1Gi", "memory=0")), v1.PodQOSBestEffort, values{2, 0, 0}},
		"a zero request with a limit": {
			newPod("p", container("a", "cpu=0 memory=1Mi", both)), v1.PodQOSBurstable, values{2, 10000, mebibyte}},
		"one bare init container": {
			newPod("p", container("init", "", ""), container("a", both, both)), v1.PodQOSBurstable, values{102, 0, 0}},
		"a bare init container after a limited sidecar": {
			newPod("p", container("sidecar", both, both), container("init", "", ""), container("a", both, both)),
			v1.PodQOSBurstable, values{204, 0, 0}},
		"init containers count with the sidecars before them": {
			newPod("p", container("init1", "cpu=500m", ""), container("sidecar", "cpu=100m", ""),
				container("init2", "cpu=450m", ""), container("a", "cpu=300m", "")), v1.PodQOSBurstable, values{563, 0, 0}},
		"CPU and memory are limited independently": {
			newPod("p", container("a", both, both), container("b", both, "memory=1Mi")), v1.PodQOSBurstable, values{204, 0, 2 * mebibyte}},
		"overhead adds to requests and to limits that exist": {
			withOverhead(newPod("p", container("a", both, "memory=1Mi"))), v1.PodQOSBurstable, values{512, 0, 4 * mebibyte}},
		"overhead does not lift BestEffort": {
			withOverhead(newPod("p", container("a", "", ""))), v1.PodQOSBestEffort, values{2, 0, 0}},
		"pod-level resources decide alone": {
			withPodLevel(newPod("p", container("a", "cpu=10m", "")), both, both), v1.PodQOSGuaranteed, values{102, 10000, mebibyte}},
		"empty pod-level resources fall through": {
			withPodLevel(newPod("p", container("a", both, both)), "", ""), v1.PodQOSGuaranteed, values{102, 10000, mebibyte}},
		"vast amounts saturate": {
			newPod("p", container("a", "cpu=1e30 memory=1e30", "cpu=1e30 memory=1e30")),
			v1.PodQOSGuaranteed, values{262144, 1e13, math.MaxInt64}},
	} {
		if class, got := QOSClass(test.pod), valuesOf(PodLimits(test.pod)); class != test.class || got != test.want {
			t.Errorf("%s: %s %+v, want %s %+v", name, class, got, test.class, test.want)
		}
	}
}

func TestContainersInheritPodLevelLimits(t *testing.T) {
	pod := withPodLevel(newPod("p",
		container("bare", "", ""),
		container("own", "cpu=0", "cpu=0 memory=1Mi hugepages-2Mi=2Mi"),
	), "cpu=1 hugepages-2Mi=8Mi", "cpu=2 memory=8Mi hugepages-2Mi=8Mi")
	for i, want := range []struct {
		values    values
		hugepages int64
	}{{values{2048, 200000, 8 * mebibyte}, 8 * mebibyte}, {values{2, 200000, mebibyte}, 2 * mebibyte}} {
		got := ContainerLimits(pod, &pod.Spec.Containers[i])
		if valuesOf(got) != want.values || !maps.Equal(got.Hugepages, map[int64]int64{2 * mebibyte: want.hugepages}) {
			t.Errorf("container %d: %+v, want %+v", i, got, want)
		}
	}
}

func TestWeightIsProportionalWithinTheKernelsBounds(t *testing.T) {
	for milliCPU, want := range map[int64]int64{0: 1, 10: 1, 100: 9, 250: 25, 1000: 100, 2000: 200, 16000: 1600, 256000: 10000} {
		if got := (Limits{CPUShares: shares(milliCPU)}).CPUWeight(); got != want {
			t.Errorf("%dm weighs %d, want %d", milliCPU, got, want)
		}
	}
}

func TestOOMScores(t *testing.T) {
	critical := newPod("p", container("a", "", ""))
	critical.Spec.PriorityClassName = "system-node-critical"
	for name, test := range map[string]struct {
		pod  *v1.Pod // its first container is scored, on a machine with 8Gi
		want int
	}{
		"an eighth of the machine": {newPod("p", container("a", "memory=1Gi", "")), 875},
		"more than the machine":    {newPod("p", container("a", "memory=1e30", "")), 3},
		"no memory request":        {newPod("p", container("a", "cpu=1", "")), 999},
		"critical to the node":     {critical, -997},
		"a sidecar follows the smallest app": {
			newPod("p", container("sidecar", "", ""), container("a", "memory=4Gi", ""), container("b", "memory=2Gi", "")), 750},
		"the pod's spare request is shared out": {
			withPodLevel(newPod("p", container("a", "memory=1Gi", ""), container("b", "", "")), "memory=3Gi", ""), 750},
	} {
		if got := oomScore(test.pod, &allContainers(test.pod)[0], 8*gibibyte); got != test.want {
			t.Errorf("%s: %d, want %d", name, got, test.want)
		}
	}
}

// cgroup v1 refuses a quota above the parent's.
func TestNoContainerOutgrowsItsPod(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		var containers []v1.Container
		for i := range 1 + random.IntN(5) {
			amounts := fmt.Sprintf("cpu=%dm memory=%dMi", random.IntN(8)*7, random.IntN(8))
			containers = append(containers, container(fmt.Sprint([]string{"init", "sidecar", "app"}[random.IntN(3)], i), amounts, amounts))
		}
		pod := newPod("p", containers...)
		outer := PodLimits(pod)
		exceeds := func(inner, outer int64) bool { return outer != 0 && (inner == 0 || inner > outer) }
		for _, c := range containers {
			inner := ContainerLimits(pod, &c)
			if inner.CPUShares > outer.CPUShares || exceeds(inner.CPUQuota, outer.CPUQuota) || exceeds(inner.Memory, outer.Memory) {
				t.Fatalf("%s has %+v in a pod with %+v: %v", c.Name, inner, outer, containers)
			}
		}
	}
}
