//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

const guaranteedNeighbour = `
	containers:
	- {name: main, args: [wait], resources: {limits: {cpu: 500m, memory: 32Mi}}}`

var quickToClear = node.Flags("--eviction-pressure-transition-period=0s")

// awaitEviction waits for the pod to be Failed and Evicted, with all of texts in its message, and not by the kernel.
func awaitEviction(t *testing.T, pod *node.Pod, texts ...string) *v1.Pod {
	t.Helper()
	ended := pod.Await(node.Failed)
	status := ended.Status
	if status.Reason != "Evicted" || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(status.Message, text) }) {
		t.Fatalf("%s failed with %q, %q; want an eviction that says %q", pod.Name, status.Reason, status.Message, texts)
	}
	if exit := node.LastExit(ended, "main"); exit != nil && exit.Reason == "OOMKilled" {
		t.Errorf("the kernel killed %s", pod.Name)
	}
	return ended
}

func assertNotEvicted(t *testing.T, n *node.Node, pods ...*node.Pod) {
	t.Helper()
	for _, pod := range pods {
		now := pod.Get()
		evicted := slices.ContainsFunc(n.Events(pod.Name), func(e v1.Event) bool { return e.Reason == "Evicted" })
		if main := node.Status(now, "main"); evicted || main.State.Running == nil || main.RestartCount > 0 {
			t.Errorf("%s was disturbed: %s %s, %+v", pod.Name, now.Status.Phase, now.Status.Message, main)
		}
	}
}

// The pod that grows is the last in line, so that only the order can explain who goes.
func TestMemoryEvictionGoesByClassBeforeTheKernelKills(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		neighbour := n.ApplyPod("neighbour", guaranteedNeighbour)
		grower := n.ApplyPod("grower", `
			restartPolicy: Never
			priority: 10
			containers:
			- {name: main, args: [await=go, "grow=1000,100"], resources: {requests: {cpu: 100m, memory: 8Mi}}}`)
		burstable := n.ApplyPod("burstable", `
			restartPolicy: Never
			containers:
			- {name: main, args: [grow=60, mark=full, wait], resources: {requests: {cpu: 100m, memory: 8Mi}}}`)
		bestEffort := n.ApplyPod("best-effort", `
			restartPolicy: Never
			priority: 20
			containers: [{name: main, args: [grow=50, mark=full, wait]}]`)
		neighbour.Await(node.Ready)
		grower.Await(node.Ready)
		burstable.AwaitMarks("main full")
		bestEffort.AwaitMarks("main full")

		var foretold []string
		for _, place := range node.Get[struct{ Memory []struct{ Name string } }](n, "/apis/minilet.dev/v1/evictionorder").Memory {
			foretold = append(foretold, place.Name)
		}
		if want := []string{"best-effort", "burstable", "grower", "neighbour"}; !slices.Equal(foretold, want) {
			t.Errorf("the announced order is %q, want %q", foretold, want)
		}

		grower.Switch("go", true)
		awaitEviction(t, bestEffort, "low on memory", "hard threshold of 100Mi", "it is BestEffort")
		awaitEviction(t, burstable, "it is Burstable, has priority 0", "against a request of 8Mi")
		awaitEviction(t, grower, "it is Burstable, has priority 10")
		var evicted []string
		for line := range strings.Lines(n.AgentLog()) {
			if i := slices.IndexFunc(foretold, func(name string) bool { return strings.Contains(line, name) }); i >= 0 && strings.Contains(line, "This pod was next") {
				evicted = append(evicted, foretold[i])
			}
		}
		if !slices.Equal(evicted, foretold[:3]) {
			t.Errorf("the pods went in the order %q, want %q", evicted, foretold[:3])
		}
		if signals := bestEffort.Timeline().Count("main SIGTERM"); signals > 0 {
			t.Error("a hard threshold gave its victim a grace period")
		}
		assertNotEvicted(t, n, neighbour)
		tainted := awaitNodeCondition(n, v1.NodeMemoryPressure, v1.ConditionTrue, "")
		if !slices.ContainsFunc(tainted.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeMemoryPressure }) {
			t.Errorf("the node's taints are %v", tainted.Spec.Taints)
		}
		n.ApplyPod("late", takingSlots(0)).Await(refused("MemoryPressure", "hard threshold of 100Mi"))
		awaitMetrics(n, "/metrics", `minilet_evictions_total\{eviction_signal="allocatableMemory.available"\} 3$`)
	}, node.PodMemory(360), node.Flags("--metrics-listen="+metricsAddress))
}

func TestMemoryInAVolumeCostsOnlyItsOwnPod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		bystander := n.ApplyPod("bystander", `containers: [{name: main, args: [wait], resources: {requests: {memory: 1Mi}}}]`)
		bystander.Await(node.Ready)
		filler := n.ApplyPod("filler", `
			restartPolicy: Never
			volumes: [{name: ram, emptyDir: {medium: Memory}}]
			containers:
			- name: main
			  command: [sh, -c, "fallocate -l 190M /ram/a; exec /testapp main grow=20,50 wait"]
			  volumeMounts: [{name: ram, mountPath: /ram}]`)
		awaitEviction(t, filler, "low on memory")
		awaitNodeCondition(n, v1.NodeMemoryPressure, v1.ConditionFalse, "")
		assertNotEvicted(t, n, bystander)
	}, node.PodMemory(300), quickToClear, node.Flags("--eviction-minimum-reclaim=memory.available=20Mi"))
}

func TestHardEvictionNeedsNoContainerd(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		grower := n.ApplyPod("grower", `
			restartPolicy: Never
			containers: [{name: main, args: [await=go, grow=130, wait]}]`)
		grower.Await(node.Ready)
		process := fmt.Sprint("/proc/", grower.PID("main"))
		n.Containerd.Kill(t)
		grower.Switch("go", true)
		n.Eventually(func() error {
			if _, err := os.Stat(process); err == nil {
				return fmt.Errorf("%s lives on", process)
			}
			return nil
		})
		n.Containerd.Start(t)
		awaitEviction(t, grower, "low on memory")
	}, node.PodMemory(200))
}

func TestPageCacheEvictsNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		reader := n.ApplyPod("reader", waiter)
		reader.Await(node.Ready)
		reader.Exec("main", "truncate -s 170M /big && for i in 1 2 3 4; do cat /big; done >/dev/null")
		reader.Exec("main", "truncate -s 400M /big && for i in 1 2; do cat /big; done >/dev/null")
		assertNotEvicted(t, n, reader)
		awaitNodeCondition(n, v1.NodeMemoryPressure, v1.ConditionFalse, "")
	}, node.PodMemory(200))
}

// The kernel counts a cgroup's usage at once, and what of it is cache only later.
func TestBurstsOfPageCacheNearTheThresholdEvictNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		reader := n.ApplyPod("reader", waiter)
		ballast := n.ApplyPod("ballast", `containers: [{name: main, args: [grow=160, mark=full, wait]}]`)
		reader.Await(node.Ready)
		ballast.AwaitMarks("main full")
		for range 30 {
			reader.Exec("main", "rm -f /big && truncate -s 120M /big && dd if=/big of=/dev/null bs=1M")
		}
		assertNotEvicted(t, n, reader, ballast)
		awaitNodeCondition(n, v1.NodeMemoryPressure, v1.ConditionFalse, "")
	}, node.PodMemory(300))
}

func TestSoftThresholdGivesGraceAndThePodReturns(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		critical := n.ApplyPod("critical", `
			priorityClassName: system-cluster-critical
			containers: [{name: main, args: [grow=60, mark=full, wait]}]`)
		critical.AwaitMarks("main full")
		leaker := n.ApplyPod("leaker", `
			terminationGracePeriodSeconds: 3600
			containers:
			- name: main
			  args: [await=go, mark=growing, grow=50, wait]
			  lifecycle: {preStop: {exec: {command: [sh, -c, "until [ -e /timeline/done ]; do sleep 0.1; done"]}}}`)
		defer leaker.Switch("done", true)
		first := leaker.Await(node.Ready)
		leaker.Switch("go", true)
		leaker.AwaitMarks("main growing")
		leaker.Switch("go", false)
		leaker.AwaitEvent("Evicted", "soft threshold of 200Mi")
		marks := leaker.AwaitOrder("main growing", "main SIGTERM")
		if waited := marks[1].At.Sub(marks[0].At).Seconds(); waited < 3 {
			t.Errorf("the pod was signalled after %.2f s; the threshold has 2 s of grace and the hook 1 s", waited)
		}
		leaker.Await(node.Replacing(first), node.Ready)
		assertNotEvicted(t, n, critical)
	}, node.PodMemory(300), quickToClear, node.Flags(
		"--eviction-soft=memory.available<200Mi", "--eviction-soft-grace-period=memory.available=2s", "--eviction-max-pod-grace-period=1"))
}

func TestPIDPressureEvictsThePodThatForks(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		bystander := n.ApplyPod("bystander", waiter)
		bystander.Await(node.Ready)
		forker := n.ApplyPod("forker", `
			restartPolicy: Never
			containers: [{name: main, command: [sh, -c, "for i in $(seq 120); do sleep 1000 & done; wait"]}]`)
		awaitEviction(t, forker, "low on pids", "allocatablePid.available")
		awaitNodeCondition(n, v1.NodePIDPressure, v1.ConditionTrue, "")
		assertNotEvicted(t, n, bystander)
	}, node.PodPIDs(300), node.Flags("--eviction-hard=pid.available<200"))
}
