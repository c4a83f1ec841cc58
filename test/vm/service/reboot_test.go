//go:build vm

package service

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/vm/guest"
)

// shutdownBudget is split between three priorities. The lowest uses up its share.
const shutdownBudget = 45 * time.Second

func TestPodsComeBackAfterAPowerCutAndAReboot(t *testing.T) { outliveTheHost(t, system) }

func TestPodsOfAPrivateContainerdComeBackAfterAPowerCutAndAReboot(t *testing.T) {
	outliveTheHost(t, private)
}

// outliveTheHost cuts the power first, in the boot that has unpacked the image.
func outliveTheHost(t *testing.T, c containerd) {
	h := attach(t, c)
	unsynced := h.Dir + "/unsynced"
	var finished v1.ContainerStatus
	switch guest.Resume(t, &finished) {
	case 0:
		h.sh("sync; sysctl vm.dirty_writeback_centisecs=0") // However slow the guest, only what is synced is on the disk.
		h.configure(fmt.Sprint("shutdown-grace-period: ", shutdownBudget))
		h.sh("systemctl enable --now minilet")
		finished = h.startSurvivors()
		writes := []string{"minilet label acknowledged=yes", "echo '" + acknowledgedConfigMap + "' | minilet apply -f -"}
		if c.setting == private.setting {
			slices.Reverse(writes) // The last write would save the other too, so each is last in one test.
		}
		h.sh(fmt.Sprintf("sync %s/timelines/*/events; %s; echo lost >%s", h.Dir, strings.Join(writes, "; "), unsynced))
		guest.CutPower(t, finished)
	case 1:
		if content, _ := os.ReadFile(unsynced); len(content) > 0 {
			t.Error("a file that was not synced has survived, so this was no power cut")
		}
		h.expectSurvivors(2, finished)
		if label := h.Minilet("get", "nodes", "-o", "jsonpath={.items[0].metadata.labels.acknowledged}"); label != "yes" {
			t.Errorf("a write to the store that was acknowledged before the cut reads %q", label)
		}
		if value := h.Minilet("get", "configmap", "acknowledged", "-o", "jsonpath={.data.key}"); value != "value" {
			t.Errorf("an object that the API had acknowledged before the cut holds %q", value)
		}
		h.Minilet("delete", "configmap", "acknowledged")
		h.expectInterrupted("cut", "ContainerStatusUnknown")
		h.startPodsForTheShutdown()
		guest.Reboot(t, finished)
	case 2:
		h.expectOrderlyShutdown()
		h.expectSurvivors(3, finished)
		h.expectInterrupted("stopped", "NodeShutdown")
		guest.Connect(t)
		h.Pod("web").Await(node.Condition{What: "on the new network", Holds: func(pod *v1.Pod) bool { return pod.Status.HostIP == "192.0.2.2" }})
		h.clear()
	}
}

const acknowledgedConfigMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: acknowledged}, data: {key: value}}`

const neverPod = `{restartPolicy: Never, containers: [{name: main, args: [wait]}]}`

// startSurvivors returns the status of the container that has finished.
func (h host) startSurvivors() v1.ContainerStatus {
	h.t.Helper()
	h.applyKeeper()
	cut := h.ApplyPod("cut", neverPod)
	done := h.ApplyPod("done", `{restartPolicy: OnFailure, containers: [{name: main}]}`)
	web := h.ApplyPod("web", `
		priority: 1000
		initContainers:
		- {name: first}
		- {name: sidecar, restartPolicy: Always, args: [http=8081, wait], startupProbe: {httpGet: {port: 8081}, periodSeconds: 1, failureThreshold: 90}}
		- {name: second}
		containers:
		- name: main
		  args: [http=8080, wait]
		  lifecycle: {preStop: {exec: {command: [/testapp, hook]}}}`)
	web.AwaitMarks("main start")
	web.Await(node.Ready)
	cut.AwaitMarks("main start")
	cut.Await(node.Ready)
	h.keeperStarts(1)
	// Removing an ended container unmounts its overlay, which syncs the whole disk, and so must not come later.
	h.Eventually(func() error {
		if containers := strings.Fields(h.Ctr("containers", "list", "--quiet")); len(containers) != 4 {
			return fmt.Errorf("four containers run, and containerd has %d", len(containers))
		}
		return nil
	})
	return node.Status(done.Await(node.Succeeded), "main")
}

// expectSurvivors checks the pods in the host's given life, which began with no network.
func (h host) expectSurvivors(life int, finished v1.ContainerStatus) {
	h.t.Helper()
	if routes := h.sh("ip route show default"); routes != "" {
		h.t.Errorf("the guest has a network: %s", routes)
	}
	web := h.Pod("web")
	web.AwaitOrder(slices.Repeat([]string{"first exit", "sidecar start", "second start", "second exit", "main start"}, life)...)
	h.AwaitPage("http://"+web.Await(node.Ready).Status.PodIP+":8080/", "main")
	h.keeperStarts(life)

	done := h.Pod("done")
	now := done.Await(node.Succeeded)
	if exit := node.LastExit(now, "main"); !exit.FinishedAt.Equal(&finished.State.Terminated.FinishedAt) || len(done.Timeline()) != 2 {
		h.t.Errorf("the finished pod has run again: %+v", exit)
	}

	h.Eventually(func() error {
		running := slices.DeleteFunc(h.Pods(), func(pod v1.Pod) bool { return pod.Status.Phase != v1.PodRunning })
		leases := slices.DeleteFunc(h.Leftovers(), func(item string) bool { return !strings.HasPrefix(item, "address ") })
		if len(leases) != len(running) {
			return fmt.Errorf("%d pods run, and hold %q", len(running), leases)
		}
		return nil
	})
}

func (h host) expectInterrupted(name, reason string) {
	h.t.Helper()
	pod := h.Pod(name)
	if exit := node.LastExit(pod.Await(node.Failed), "main"); exit.Reason != reason || pod.Timeline().Count("main start") != 1 {
		h.t.Errorf("pod %s ended as %+v, want %s after one start:\n%v", name, exit, reason, pod.Timeline())
	}
}

func (h host) startPodsForTheShutdown() {
	h.t.Helper()
	pods := []*node.Pod{
		h.ApplyPod("stopped", neverPod),
		h.ApplyPod("stubborn", `
			{priority: -10, restartPolicy: Never, terminationGracePeriodSeconds: 600, containers: [{name: main, args: [linger=1h, wait]}]}`),
	}
	for _, pod := range pods {
		pod.AwaitMarks("main start")
		pod.Await(node.Ready)
	}
}

func (h host) expectOrderlyShutdown() {
	h.t.Helper()
	lowest := h.Pod("stubborn").AwaitMarks("main SIGTERM")
	middle := h.Pod("keeper").AwaitOrder("main SIGTERM", "main exit")
	highest := h.Pod("web").AwaitOrder("hook start", "hook exit", "main SIGTERM", "main exit", "sidecar SIGTERM", "sidecar exit")
	h.Pod("stopped").AwaitOrder("main SIGTERM", "main exit")
	if middle[0].At.Sub(lowest[0].At) < shutdownBudget/6 || highest[0].At.Before(middle[1].At) {
		h.t.Errorf("the pods did not stop in turn, lowest priority first:\n%v", slices.Concat(lowest, middle, highest))
	}
	if took := highest[len(highest)-1].At.Sub(lowest[0].At); took > shutdownBudget {
		h.t.Errorf("stopping the pods took %v", took)
	}
	journal := h.sh(fmt.Sprintf("journalctl -o cat -b -1 --since=@%d _PID=1", lowest[0].At.Unix()))
	if !strings.Contains(journal, "minilet.service: Deactivated successfully") || strings.Contains(journal, "timed out") {
		h.t.Errorf("the shutdown was not clean:\n%s", journal)
	}
}
