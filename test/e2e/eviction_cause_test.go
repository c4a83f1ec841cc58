//go:build privileged

package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// scratchPod runs a script in its emptyDir once its switch "go" is turned on.
func scratchPod(n *node.Node, name, script string) *node.Pod {
	return n.ApplyPod(name, `
		volumes: [{name: scratch, emptyDir: {}}]
		containers:
		- name: main
		  workingDir: /scratch
		  command: [sh, -c, "until rm /timeline/go; do sleep 0.1; done 2>/dev/null; `+script+`; echo written; sleep 1000"]
		  resources: {limits: {cpu: 200m, memory: 400Mi}}
		  volumeMounts: [{name: scratch, mountPath: /scratch}]`)
}

func TestDataThatCreepsAcrossTheThresholdCostsNoPodButARunawayGoesAndReturns(t *testing.T) {
	onSmallDisk(t, func(n *node.Node, disk string) {
		logger := n.ApplyPod("logger", `containers: [{name: main, args: [log=100000, mark=done, wait]}]`)
		cache := scratchPod(n, "cache", "fallocate -l 20M kept")
		runaway := scratchPod(n, "runaway", "for i in $(seq 16); do fallocate -l 5M $i; sleep 0.5; done")
		cache.Switch("go", true)
		cache.AwaitLog("main", "written")
		logger.AwaitMarks("main done")
		first := runaway.Await(node.Ready)

		// The logs of an ended pod go in the pass that decides about evictions, and so show that one has been made.
		ended := n.ApplyPod("ended", `{restartPolicy: Never, containers: [{name: main, args: [log=50000]}]}`)
		ended.Await(node.Succeeded)
		n.FillDisk(disk, 94)
		ended.AwaitEvent("LogsRemoved", "low on disk")
		late := n.ApplyPod("late", waiter)
		late.Await(refused("DiskPressure", ""))

		runaway.Switch("go", true)
		runaway.AwaitEvent("Evicted", "low on ephemeral-storage")
		runaway.Await(node.Replacing(first), node.Ready)
		late.Await(refused("DiskPressure", ""))
		assertNotEvicted(t, n, logger, cache)
	}, "--eviction-hard=nodefs.available<100Mi")
}

func TestPressureOutlastsItsCauseAcrossARestartUnlessTheThresholdsChange(t *testing.T) {
	onSmallDisk(t, func(n *node.Node, disk string) {
		undo := n.FillDisk(disk, 40)
		awaitNodeCondition(n, v1.NodeDiskPressure, v1.ConditionTrue, "")
		n.StopAgent()
		undo()
		n.StartAgent()
		late := n.ApplyPod("late", waiter)
		late.Await(refused("DiskPressure", "against a hard threshold of 100Mi"))

		n.StopAgent()
		n.Flags = append(n.Flags, "--eviction-hard=nodefs.available<10Mi")
		n.StartAgent()
		late.Await(node.Ready)
	}, "--eviction-hard=nodefs.available<100Mi", "--eviction-pressure-transition-period=1h")
}
