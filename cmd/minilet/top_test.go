package main

import (
	"testing"

	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/agent/agenttest/fake"
)

func TestTopAddsUpAndSorts(t *testing.T) {
	a := newAgent(t)
	container := func(name string, millicores, mebibytes uint64) statsv1alpha1.ContainerStats {
		return statsv1alpha1.ContainerStats{
			Name: name, CPU: &statsv1alpha1.CPUStats{UsageNanoCores: new(millicores * 1e6)},
			Memory: &statsv1alpha1.MemoryStats{WorkingSetBytes: new(mebibytes << 20)},
		}
	}
	for name, containers := range map[string][]statsv1alpha1.ContainerStats{
		"db": {container("app", 5, 300)}, "web": {container("app", 20, 10), container("proxy", 1, 2)}, "idle": nil,
	} {
		a.Pods.Put(fake.ReadyPod(name))
		a.Node.Summary.Pods = append(a.Node.Summary.Pods, statsv1alpha1.PodStats{PodRef: statsv1alpha1.PodReference{Namespace: "default", Name: name}, Containers: containers})
	}
	a.prints("top pods --sort-by cpu",
		"NAME   CPU(cores)   MEMORY(bytes)",
		"web    21m          12Mi",
		"db     5m           300Mi")
	a.prints("top pods -A -l app=web --containers --no-headers",
		"default   web   app     20m   10Mi",
		"default   web   proxy   1m    2Mi")
	a.fails("top pod idle", `no pod "idle" is running`)
}
