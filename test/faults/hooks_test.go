//go:build privileged

package faults

import (
	"fmt"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

func TestKillsDuringHooks(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", `
			terminationGracePeriodSeconds: 300
			containers:
			- name: main
			  args: [wait]
			  lifecycle:
			    postStart: {exec: {command: [/testapp, postStart, await=go]}}
			    preStop: {exec: {command: [/testapp, preStop]}}`)
		pod.AwaitMarks("postStart start")
		n.KillAgent()
		n.StartAgent()
		pod.AwaitMarks("postStart start", "postStart start")
		n.Eventually(func() error {
			if running := processes("testapp"); len(running) != 2 {
				return fmt.Errorf("want the container and one hook, got %v", running)
			}
			return nil
		})
		t.Log("checked: the hook of a killed agent is killed, and runs again")

		n.KillAgent()
		n.Containerd.Kill(t)
		n.StartAgent()
		pod.AwaitEvent("Failed", "postStart hook")
		n.Containerd.Start(t)
		pod.Switch("go", true)
		pod.Await(node.Ready)

		n.Containerd.Kill(t)
		pod.Remove()
		pod.AwaitEvent("Failed", "preStop hook")
		n.Containerd.Start(t)
		pod.AwaitOrder("preStop exit", "main SIGTERM")
		if timeline := pod.Timeline(); timeline.Count("main start") != 1 {
			t.Errorf("the container has restarted:\n%v", timeline)
		}
		t.Log("checked: a hook that finds containerd down is neither failed nor skipped")
		clearAndExpectNoLeak(t, n)
	})
}
