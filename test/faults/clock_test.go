//go:build privileged && vm

package faults

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/vm/guest"
)

func TestClockThatJumpsUpsetsNoPod(t *testing.T) {
	guest.Require(t) // A throwaway host shares the machine's clock.
	jump := func(by time.Duration) {
		to := unix.NsecToTimespec(time.Now().Add(by).UnixNano())
		must(t, unix.ClockSettime(unix.CLOCK_REALTIME, &to))
	}
	const year = 365 * 24 * time.Hour
	node.Run(t, func(n *node.Node) {
		bystander := newBystander(n)
		crashing := n.ApplyPod("crashing", `containers: [{name: main, args: [await=crash, exit=1]}]`)
		limited := n.ApplyPod("limited", `{activeDeadlineSeconds: 3600, containers: [{name: main, args: [wait]}]}`)
		leaving := n.ApplyPod("leaving", `{terminationGracePeriodSeconds: 3600, containers: [{name: main, args: [linger=1h, wait]}]}`)
		stubborn := n.ApplyPod("stubborn", `{terminationGracePeriodSeconds: 5, containers: [{name: main, args: [linger=1h, wait]}]}`)
		for _, pod := range []*node.Pod{crashing, limited, leaving, stubborn} {
			pod.AwaitMarks("main start")
		}
		leaving.Remove()
		leaving.AwaitMarks("main SIGTERM")
		crashing.Switch("crash", true)
		expectRestart := func() {
			crashing.Await(node.Restarted("main", node.Status(crashing.Get(), "main").RestartCount+1))
		}

		jump(year)
		expectRestart()
		bystander.expectSupervised()
		for _, pod := range []*node.Pod{limited, leaving} {
			if status := pod.Get(); !node.Started("main").Holds(status) || status.Status.Reason != "" {
				t.Errorf("the jump forward cut the time of %s short: %+v", pod.Name, status.Status)
			}
		}
		n.Minilet("delete", "pod", "leaving", "--grace-period=1")
		limited.Remove()

		// What is recorded now lies in the future for the next agent.
		stubborn.Remove()
		stubborn.AwaitMarks("main SIGTERM")
		jump(-year)
		n.KillAgent()
		n.StartAgent()
		stubborn.AwaitGone()
		expectRestart()
		bystander.expectUntouched(t)
		bystander.expectWholeLog(t)
	})
}
