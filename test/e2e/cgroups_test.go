//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

// limits are CPU shares, the quota in µs and the memory limit in bytes, with -1 for none.
type limits struct{ shares, quota, memory int64 }

// The figures are those that kubelet 1.34.3 gave such a pod.
func TestKernelHasTheKubeletsLimitsAtEveryLevel(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("limited", `
			initContainers:
			- {name: sidecar, restartPolicy: Always, args: [wait], resources: {requests: {cpu: 50m, memory: 16Mi}, limits: {cpu: 100m, memory: 32Mi}}}
			- {name: setup, resources: {requests: {cpu: 300m, memory: 32Mi}, limits: {cpu: 350m, memory: 160Mi}}}
			containers:
			- {name: main, args: [wait], resources: {requests: {cpu: 200m, memory: 64Mi}, limits: {cpu: 400m, memory: 128Mi}}}`)
		free := n.ApplyPod("free", waiter)
		pod.Await(node.Ready)
		free.Await(node.Ready)

		main, idle := cgroupOf(n, pod.PID("main")), cgroupOf(n, free.PID("main"))
		for group, want := range map[cgroup]limits{
			main:                            {204, 40000, 128 << 20},
			cgroupOf(n, pod.PID("sidecar")): {51, 10000, 32 << 20},
			main.parent():                   {358, 50000, 192 << 20},
			main.parent().parent():          {358, -1, -1},
			idle:                            {2, -1, -1},
			idle.parent():                   {2, -1, -1},
			idle.parent().parent():          {2, -1, -1},
		} {
			group.expect(t, want)
		}
		if pids := main.parent().read("pids", "pids.max"); pids != "500" {
			t.Errorf("the pod's pids.max is %s", pids)
		}
		if score := n.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", free.PID("main"))); score != "1000\n" {
			t.Errorf("the BestEffort container's oom_score_adj is %s", score)
		}

		total, _ := strconv.ParseInt(regexp.MustCompile(`MemTotal: +(\d+)`).FindStringSubmatch(n.ReadFile("/proc/meminfo"))[1], 10, 64)
		milliCPU := int64(runtime.NumCPU()*1000 - 200)
		main.parent().parent().parent().expect(t, limits{milliCPU * 1024 / 1000, -1, total<<10 - 512<<20})
	}, node.Flags("--system-reserved=cpu=200m,memory=512Mi", "--pod-max-pids=500"))
}

type cgroup struct {
	node *node.Node
	path string
}

func unifiedCgroups() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

func cgroupOf(n *node.Node, pid int) cgroup {
	line := `(?m)^\d+:memory:(.*)$`
	if unifiedCgroups() {
		line = `(?m)^0::(.*)$`
	}
	return cgroup{n, regexp.MustCompile(line).FindStringSubmatch(n.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid)))[1]}
}

func (c cgroup) parent() cgroup { return cgroup{c.node, path.Dir(c.path)} }

func (c cgroup) read(controller, file string) string {
	if unifiedCgroups() {
		controller = ""
	}
	return strings.TrimSpace(c.node.ReadFile(path.Join("/sys/fs/cgroup", controller, c.path, file)))
}

func (c cgroup) memoryLimit() string {
	if unifiedCgroups() {
		return c.read("memory", "memory.max")
	}
	return c.read("memory", "memory.limit_in_bytes")
}

func (c cgroup) expect(t *testing.T, want limits) {
	t.Helper()
	files := [3]string{"cpu.shares", "cpu.cfs_quota_us", "memory.limit_in_bytes"}
	if unifiedCgroups() {
		files, want.shares = [3]string{"cpu.weight", "cpu.max", "memory.max"}, max(1, want.shares*100/1024)
	}
	var got [3]int64
	for i, file := range files {
		controller, _, _ := strings.Cut(file, ".")
		var err error
		if got[i], err = strconv.ParseInt(strings.Fields(c.read(controller, file))[0], 10, 64); err != nil || got[i] > 1<<62 {
			got[i] = -1
		}
	}
	if got != [3]int64{want.shares, want.quota, want.memory} {
		t.Errorf("%s has %v = %v, not %v", c.path, files, got, want)
	}
}
