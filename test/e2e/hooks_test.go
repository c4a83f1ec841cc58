//go:build privileged

package e2e

import (
	"strings"
	"testing"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/minilet/minilet/test/internal/node"
)

func TestHooksOfEveryKindRunInTheirPlace(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", `
			terminationGracePeriodSeconds: 300
			containers:
			- name: exec
			  args: [http=80, mark=listening, wait]
			  lifecycle:
			    postStart: {exec: {command: [/testapp, postStart, await=go]}}
			    preStop: {exec: {command: [/testapp, preStop, await=stop]}}
			- name: http
			  args: [wait]
			  lifecycle:
			    postStart: {httpGet: {port: 80, path: "/status/500?mark=greeted", httpHeaders: [{name: X-Mark, value: header}]}}
			    preStop: {httpGet: {port: 80, path: "/?mark=warned"}}
			- name: sleep
			  args: [wait]
			  lifecycle: {postStart: {sleep: {seconds: 1}}, preStop: {sleep: {seconds: 2}}}`)
		pod.AwaitMarks("postStart start", "exec listening")
		if node.Status(pod.Get(), "exec").Ready {
			t.Error("a container is ready while its postStart hook runs")
		}
		pod.Switch("go", true)
		pod.AwaitOrder("postStart exit", "http start")
		pod.AwaitOrder("exec greeted header", "sleep start")
		pod.Await(node.Ready)

		removed := time.Now()
		pod.Remove()
		pod.AwaitOrder("exec warned", "http SIGTERM")
		if slept := pod.AwaitMarks("sleep SIGTERM")[0].At.Sub(removed); slept < 2*time.Second {
			t.Errorf("the signal came after %v, within the hook's sleep", slept)
		}
		pod.Switch("stop", true)
		pod.AwaitOrder("preStop exit", "exec SIGTERM")
	})
}

func TestFailedHooksAreReportedAndStopTheContainer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", `
			containers:
			- name: main
			  args: [mark=up, wait]
			  lifecycle:
			    postStart: {exec: {command: [sh, -c, "until grep -q up /timeline/events; do sleep 0.1; done; cat /timeline/fixed"]}}
			    preStop: {exec: {command: [sh, -c, "/testapp preStop; echo no goodbye; exit 3"]}}`)
		pod.AwaitEvent("FailedPostStartHook", "/timeline/fixed")
		pod.AwaitEvent("FailedPreStopHook", "no goodbye")
		pod.AwaitOrder("main start", "preStop start", "main SIGTERM", "main start")
		pod.Switch("fixed", true)
		pod.Await(node.Ready)
	})
}

func TestNothingThatAPodDoesBlocksItsRemoval(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		// With a second grace period after its hook, this one would get to exit by itself.
		deaf := n.ApplyPod("deaf", `
			terminationGracePeriodSeconds: 15
			containers:
			- name: main
			  args: [linger=14s, wait]
			  lifecycle: {preStop: {exec: {command: [/testapp, preStop, linger=1h, wait]}}}`)
		starting := n.ApplyPod("starting", `
			terminationGracePeriodSeconds: 1
			containers:
			- name: main
			  args: [linger=1h, wait]
			  lifecycle: {postStart: {exec: {command: [/testapp, postStart, linger=1h, wait]}}}
			- {name: next, args: [wait]}`)
		frozen := n.ApplyPod("frozen", `
			shareProcessNamespace: true
			containers:
			- {name: main, command: [sh, -c, "setsid sleep 1000 & /testapp main; kill -STOP $$$$"]}`)
		deaf.AwaitMarks("main start")
		starting.AwaitMarks("postStart start")
		frozen.AwaitMarks("main exit")

		removed := time.Now()
		for _, pod := range []*node.Pod{deaf, starting, frozen} {
			pod.Remove()
		}
		n.ApplyPod("other", waiter).Await(node.Ready)
		starting.AwaitGone()
		frozen.AwaitGone()
		deaf.AwaitGone()
		if waited := deaf.AwaitOrder("preStop start", "main SIGTERM")[1].At.Sub(removed); waited < 15*time.Second {
			t.Errorf("the hook was given %v, less than the grace period", waited)
		}
		if deaf.Timeline().Count("main exit") > 0 {
			t.Error("the signal got a grace period of its own after the hook's")
		}
		if starting.Timeline().Count("next start") > 0 {
			t.Error("a container started although the postStart hook before it never ended")
		}
	})
}

func TestStopSignalIsTheImagesUnlessTheSpecHasOne(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		addBusybox(t, n, "minilet.test/quit:1", ocispec.ImageConfig{StopSignal: "SIGUSR1"})
		pod := n.ApplyPod("web", `
			os: {name: linux}
			terminationGracePeriodSeconds: 300
			containers:
			- name: image
			  image: minilet.test/quit:1
			  command: [sh, -c, "trap 'echo 0 image SIGUSR1 >>/timeline/events; exit' USR1; echo trapping; sleep 1000 & wait"]
			- {name: spec, args: [wait], lifecycle: {stopSignal: SIGUSR2}}`)
		pod.AwaitLog("image", "trapping")
		pod.AwaitMarks("spec start")
		pod.Remove()
		pod.AwaitMarks("image SIGUSR1", "spec SIGUSR2")
	})
}

func TestActiveDeadlineFailsThePodForGood(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pods := []*node.Pod{
			n.ApplyPod("running", `{activeDeadlineSeconds: 3, containers: [{name: main, args: [wait]}]}`),
			n.ApplyPod("initializing", `{activeDeadlineSeconds: 3, initContainers: [{name: setup, args: [wait]}], containers: [{name: main}]}`),
			n.ApplyPod("waiting", `{activeDeadlineSeconds: 3, containers: [{name: main, envFrom: [{secretRef: {name: missing}}]}]}`),
		}
		for _, pod := range pods {
			pod.AwaitEvent("DeadlineExceeded", "")
			failed := pod.Await(node.Failed)
			if active := time.Since(failed.Status.StartTime.Time); failed.Status.Reason != "DeadlineExceeded" || active < 3*time.Second {
				t.Errorf("pod %s has failed after %v with the reason %q", pod.Name, active, failed.Status.Reason)
			}
		}
		n.KillAgent()
		n.StartAgent()
		for _, pod := range pods {
			if now := pod.Get(); !node.Failed.Holds(now) {
				t.Errorf("pod %s is %s after a restart of the agent", pod.Name, now.Status.Phase)
			}
		}
	})
}

func TestTerminationMessagesReachTheStatus(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("task", `
			restartPolicy: Never
			containers:
			- {name: file, command: [sh, -c, "echo logged; printf done >/dev/termination-log"], securityContext: {runAsUser: 1000}}
			- {name: path, command: [sh, -c, "printf moved >/tmp/why; exit 1"], terminationMessagePath: /tmp/why}
			- {name: long, command: [sh, -c, "printf %05000d 7 >/dev/termination-log"]}
			- {name: fallback, args: [log=100, exit=1], terminationMessagePolicy: FallbackToLogsOnError}
			- {name: success, args: [log=1], terminationMessagePolicy: FallbackToLogsOnError}
			- {name: silent, args: [log=1, exit=1]}`)
		ended := pod.Await(node.Failed)
		message := func(container string) string { return node.LastExit(ended, container).Message }
		for container, want := range map[string]string{"file": "done", "path": "moved", "success": "", "silent": ""} {
			if got := message(container); got != want {
				t.Errorf("the message of %s is %q, want %q", container, got, want)
			}
		}
		if got := message("fallback"); !strings.HasPrefix(got, "line 21\n") || !strings.HasSuffix(got, "line 100\n") {
			t.Errorf("the message from the log is %q, want its last 80 lines", got)
		}
		if got := message("long"); len(got) != 12*1024/6 {
			t.Errorf("the long message has %d bytes, want a sixth of the pod's 12 KiB", len(got))
		}
	})
}

func TestTaskThatEndsDuringItsPostStartHookIsNotRepeated(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("task", `
			restartPolicy: OnFailure
			containers:
			- name: main
			  args: [await=done]
			  lifecycle: {postStart: {exec: {command: [/testapp, postStart, wait]}}}`)
		pod.AwaitMarks("postStart start")
		pod.Switch("done", true)
		if restarts := node.Status(pod.Await(node.Succeeded), "main").RestartCount; restarts != 0 {
			t.Errorf("a task that had succeeded has run %d more times", restarts)
		}
	})
}
