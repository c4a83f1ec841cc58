//go:build privileged

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestStatusIsCompleteAfterInitContainersRanInOrder(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", `
			initContainers: [{name: one}, {name: two, args: [await=go]}]
			containers: [{name: main, args: [wait], resources: {requests: {cpu: 10m}}}]`)
		web.Await(node.Pending, node.Started("two"), node.Waiting("main", "PodInitializing"), node.Has(v1.PodInitialized, v1.ConditionFalse))
		if table := n.Minilet("get", "pods"); !strings.Contains(table, "Init:1/2") {
			t.Errorf("get pods shows:\n%s", table)
		}
		web.Switch("go", true)
		web.AwaitOrder("one exit", "two start", "two exit", "main start")

		pod := web.Await(node.Running, node.Ready, node.Has(v1.PodInitialized, v1.ConditionTrue), node.Has(v1.PodScheduled, v1.ConditionTrue))
		status, main := pod.Status, node.Status(pod, "main")
		if status.QOSClass != v1.PodQOSBurstable || status.HostIP != testhost.NodeIP || status.StartTime == nil || pod.Spec.NodeName != node.Name {
			t.Errorf("the pod's status is %+v", status)
		}
		if addresses := web.Exec("main", "ip -4 address show eth0"); !strings.Contains(addresses, " "+status.PodIPs[0].IP+"/") {
			t.Errorf("the status has %v, and the pod %s", status.PodIPs, addresses)
		}
		known := strings.Fields(n.Ctr("containers", "list", "--quiet"))
		if !strings.Contains(main.ImageID, "@sha256:") || !slices.Contains(known, strings.TrimPrefix(main.ContainerID, "containerd://")) {
			t.Errorf("the container's status is %+v", main)
		}
	})
}

func TestRestartPolicies(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		always := n.ApplyPod("always", `containers: [{name: main}]`)
		retried := n.ApplyPod("retried", `{restartPolicy: OnFailure, containers: [{name: main, command: [sh, -c, "test -e /timeline/again || ! touch /timeline/again"]}]}`)
		never := n.ApplyPod("never", `{restartPolicy: Never, containers: [{name: main, args: [log=1, exit=3]}]}`)
		badInit := n.ApplyPod("bad-init", `{restartPolicy: Never, initContainers: [{name: setup, args: [exit=1]}], containers: [{name: main}]}`)
		typo := n.ApplyPod("typo", `{restartPolicy: Never, containers: [{name: main, command: [no-such-program]}]}`)

		always.Await(node.Running, node.Restarted("main", 2), node.Exited("main", 0))
		if main := node.Status(retried.Await(node.Succeeded), "main"); main.RestartCount != 1 || main.LastTerminationState.Terminated.ExitCode != 1 {
			t.Errorf("the retried container's status is %+v", main)
		}
		never.Await(node.Failed, node.Exited("main", 3))
		if log := never.Logs("main"); log != "line 1\n" {
			t.Errorf("the failed pod's log is %q", log)
		}
		if badInit.Await(node.Failed); badInit.Timeline().Count("main start") > 0 {
			t.Error("the main container ran after its init container failed")
		}
		if exit := node.LastExit(typo.Await(node.Failed), "main"); exit.Reason != "StartError" || !strings.Contains(exit.Message, "no-such-program") {
			t.Errorf("the missing program ended as %+v", exit)
		}
	})
}

func TestCrashLoopBacksOffUntilItsCauseIsFixed(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("app", `containers: [{name: main, args: [exit=1]}]`)
		looping := pod.Await(node.Waiting("main", "CrashLoopBackOff"), node.Restarted("main", 1))
		expectWaiting(t, pod, "main", "CrashLoopBackOff", "back-off 1h0m0s")
		pod.AwaitEvent("BackOff", "Back-off restarting failed container main in pod ")

		n.KillAgent()
		n.StartAgent()
		pod.Await(node.Waiting("main", "CrashLoopBackOff"))
		n.Minilet("delete", "pod", "app")
		pod.Await(node.Replacing(looping), node.Waiting("main", "CrashLoopBackOff"))
		if starts := pod.Timeline().Count("main start"); starts != 4 {
			t.Errorf("two pods with one free restart each started %d times", starts)
		}
		pod.Apply(waiter).Await(node.Ready)
	}, node.Flags("--restart-backoff=1h", "--restart-backoff-max=2h"))
}

func TestContainerThatIgnoresSIGTERMIsKilledAfterItsGracePeriod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("deaf", `{terminationGracePeriodSeconds: 3, containers: [{name: main, args: [linger=1h, wait]}]}`)
		pod.AwaitMarks("main start")
		removed := time.Now()
		pod.Remove()
		pod.AwaitMarks("main SIGTERM")
		pod.AwaitGone()
		if took := time.Since(removed); took < 3*time.Second || pod.Timeline().Count("main exit") > 0 {
			t.Errorf("it was gone after %v:\n%v", took, pod.Timeline())
		}
	})
}

func TestContainerOverItsMemoryLimitIsOOMKilled(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("hog", `
			restartPolicy: Never
			containers:
			- {name: hog, args: ["grow=200", wait], resources: {limits: {memory: 32Mi}}}
			- {name: other, args: [await=go, exit=137]}`)
		pod.Await(node.Exited("hog", 137))
		pod.Switch("go", true)
		failed := pod.Await(node.Failed)
		if hog, other := node.LastExit(failed, "hog").Reason, node.LastExit(failed, "other").Reason; hog != "OOMKilled" || other != "Error" {
			t.Errorf("the hog ended as %s and the other as %s", hog, other)
		}
	})
}

func TestProcessGetsItsCommandEnvironmentAndVolumes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shared := filepath.Dir(n.WriteFile("shared/from-host", "host\n"))
		pod := n.ApplyPod("app", `
			restartPolicy: Never
			volumes: [{name: scratch, emptyDir: {}}, {name: host, hostPath: {path: `+shared+`}}]
			initContainers:
			- {name: setup, command: [sh, -c, "echo init >/scratch/from-init"], volumeMounts: [{name: scratch, mountPath: /scratch}]}
			containers:
			- name: main
			  command: [sh, -c]
			  args: ['echo $GREETING $PWD $PATH $(cat /scratch/from-init /host/from-host) >/host/result']
			  env: [{name: GREETING, value: hello}]
			  workingDir: /scratch
			  volumeMounts: [{name: scratch, mountPath: /scratch}, {name: host, mountPath: /host}]`)
		pod.Await(node.Succeeded)
		pod.Remove()
		pod.AwaitGone()
		result, err := os.ReadFile(filepath.Join(shared, "result"))
		if want := "hello /scratch /bin init host\n"; err != nil || string(result) != want {
			t.Errorf("the container wrote %q, not %q: %v", result, want, err)
		}
	})
}

func TestGetDescribeAndWaitFollowAPod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		n.Minilet("wait", "pod/web", "--for=condition=Ready", "--timeout=90s")
		for command, parts := range map[string][]string{
			"get pods -o wide": {"NAME ", "READY", "1/1", "Running", web.Get().Status.PodIP, node.Name},
			"get events":       {"Started", "pod/web"},
			"get manifests":    {web.File(), "Valid"},
			"describe pod web": {"Status:", "Running", "QoS Class:", "BestEffort", "Events:", "Started container main"},
		} {
			output := n.Minilet(strings.Fields(command)...)
			for _, part := range parts {
				if !strings.Contains(output, part) {
					t.Errorf("minilet %s lacks %q:\n%s", command, part, output)
				}
			}
		}
		web.Remove()
		n.Minilet("wait", "pod/web", "--for=delete", "--timeout=90s")
		web.AwaitMarks("main exit")
	})
}
