package kinds

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPodColumnsReadAsKubectls(t *testing.T) {
	type containers = []v1.ContainerStatus
	running := v1.ContainerStatus{State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}
	ready := running
	ready.Ready, ready.Started = true, new(true)
	waiting := func(reason string) v1.ContainerStatus {
		return v1.ContainerStatus{State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason}}}
	}
	ended := func(reason string, code int32) v1.ContainerStatus {
		return v1.ContainerStatus{State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: reason, ExitCode: code}}}
	}
	restarted := func(c v1.ContainerStatus, count int32) v1.ContainerStatus {
		c.RestartCount = count
		c.LastTerminationState.Terminated = &v1.ContainerStateTerminated{FinishedAt: metav1.NewTime(time.Now().Add(-20 * time.Hour))}
		return c
	}
	sidecar := func(c v1.ContainerStatus) v1.ContainerStatus { c.Name = "sidecar"; return c }
	done, blocked, crashing := ended("Completed", 0), waiting("PodInitializing"), waiting("CrashLoopBackOff")

	for _, c := range []struct {
		want       string
		phase      v1.PodPhase
		init, apps containers
		condition  v1.PodConditionType
		reason     string
		deleted    bool
	}{
		{want: "0/1 ContainerCreating 0", phase: v1.PodPending, apps: containers{waiting("ContainerCreating")}},
		{want: "0/1 Init:1/2 0", phase: v1.PodPending, init: containers{done, running}, apps: containers{blocked}},
		{want: "0/1 Init:0/1 0", phase: v1.PodPending, init: containers{blocked}, apps: containers{blocked}},
		{want: "0/1 Init:ExitCode:3 0", phase: v1.PodFailed, init: containers{ended("", 3)}, apps: containers{blocked}},
		{want: "0/1 Init:CrashLoopBackOff 2 (20h ago)", phase: v1.PodPending, init: containers{restarted(crashing, 2)}, apps: containers{blocked}},
		{want: "1/1 Running 0", phase: v1.PodRunning, init: containers{restarted(done, 2)}, apps: containers{ready}},
		{want: "2/2 Running 3 (20h ago)", phase: v1.PodRunning, init: containers{sidecar(restarted(ready, 2))}, apps: containers{restarted(ready, 1)}},
		{want: "0/2 Init:0/1 0", phase: v1.PodPending, init: containers{sidecar(running)}, apps: containers{blocked}},
		{want: "1/2 Init:CrashLoopBackOff 0", phase: v1.PodRunning, init: containers{sidecar(crashing)}, apps: containers{ready}, condition: v1.PodInitialized},
		{want: "0/2 Completed 0", phase: v1.PodSucceeded, init: containers{sidecar(ended("Error", 143))}, apps: containers{done}, condition: v1.PodInitialized},
		{want: "1/2 CrashLoopBackOff 0", phase: v1.PodRunning, apps: containers{ready, crashing}},
		{want: "1/2 NotReady 0", phase: v1.PodRunning, apps: containers{done, ready}},
		{want: "0/2 OOMKilled 0", phase: v1.PodFailed, apps: containers{done, ended("OOMKilled", 137)}},
		{want: "0/1 Evicted 0", phase: v1.PodFailed, apps: containers{{}}, reason: "Evicted"},
		{want: "1/1 Terminating 0", phase: v1.PodRunning, apps: containers{ready}, deleted: true},
		{want: "0/1 Completed 0", phase: v1.PodSucceeded, apps: containers{done}, deleted: true},
	} {
		pod := &v1.Pod{
			Spec: v1.PodSpec{Containers: make([]v1.Container, len(c.apps))},
			Status: v1.PodStatus{
				Phase: c.phase, Reason: c.reason, InitContainerStatuses: c.init, ContainerStatuses: c.apps,
				Conditions: []v1.PodCondition{{Type: c.condition, Status: v1.ConditionTrue}},
			},
		}
		for _, status := range c.init {
			container := v1.Container{Name: status.Name}
			if status.Name == "sidecar" {
				container.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
			}
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, container)
		}
		if c.deleted {
			pod.DeletionTimestamp = new(metav1.Now())
		}
		s := summarize(pod)
		if got := fmt.Sprintf("%d/%d %s %s", s.ready, s.total, s.status, s.restarts); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
