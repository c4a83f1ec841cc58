//go:build privileged

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/node"
)

func TestKillsAtAnyMomentRunNothingTwice(t *testing.T) {
	for _, victim := range []string{"agent", "containerd"} {
		t.Run(victim, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				steady := n.ApplyPod("steady", waiter)
				steady.Await(node.Ready)
				pid := steady.PID("main")

				random := rand.New(rand.NewPCG(1, 0))
				var pods []*node.Pod
				for i := range 8 {
					pods = append(pods, n.ApplyPod(fmt.Sprint("pod-", i), `
						restartPolicy: OnFailure
						initContainers: [{name: one}, {name: two}]
						containers: [{name: task}, {name: main, args: [wait]}]`))
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond) // the moment of the kill
					if victim == "agent" {
						n.KillAgent()
						n.StartAgent()
					} else {
						n.Containerd.Kill(t)
						n.Containerd.Start(t)
					}
				}
				for _, pod := range pods {
					status := pod.Await(node.Started("main"), node.Exited("task", 0))
					pod.AwaitMarks("main start", "task exit")
					for _, name := range []string{"one", "two", "task", "main"} {
						// containerd may take an exit with it, which counts as a failure and a restart.
						restarts := int(node.Status(status, name).RestartCount)
						if starts := pod.Timeline().Count(name + " start"); starts > restarts+1 || victim == "agent" && restarts > 0 {
							t.Errorf("%s of %s started %d times, with %d restarts:\n%v", name, pod.Name, starts, restarts, pod.Timeline())
						}
					}
				}
				if steady.PID("main") != pid {
					t.Error("the steady pod was restarted")
				}
			})
		})
	}
}

func TestChangesWhileTheAgentIsDeadAreCaughtUp(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		precious := n.WriteFile("data/precious", "keep")
		removed := n.ApplyPod("removed", `
			volumes: [{name: data, hostPath: {path: `+filepath.Dir(precious)+`}}]
			containers: [{name: main, args: [wait], volumeMounts: [{name: data, mountPath: /precious, subPath: precious}]}]`)
		edited := n.ApplyPod("edited", waiter)
		ending := n.ApplyPod("ending", `{restartPolicy: Never, containers: [{name: main, args: [await=go, exit=7]}]}`)
		finished := n.ApplyPod("finished", `{restartPolicy: Never, containers: [{name: main}]}`)
		for _, pod := range []*node.Pod{removed, edited, ending} {
			pod.Await(node.Ready)
		}
		finished.Await(node.Succeeded)

		n.KillAgent()
		removed.Remove()
		edited.Apply(`containers: [{name: next, args: [wait]}]`)
		ending.Switch("go", true)
		ending.AwaitMarks("main exit")
		n.StartAgent()

		removed.AwaitOrder("main SIGTERM", "main exit")
		removed.AwaitGone()
		edited.AwaitOrder("main exit", "next start")
		ending.Await(node.Failed, node.Exited("main", 7))
		finished.Await(node.Succeeded)
		if n.ReadFile(precious) != "keep" || finished.Timeline().Count("main start") != 1 {
			t.Errorf("a host file was touched, or the finished pod ran again:\n%v", finished.Timeline())
		}
	})
}

func TestLogsLoseNothingWhileBothDaemonsAreDead(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const lines = 50000 // far more than a pipe holds
		pod := n.ApplyPod("talker", fmt.Sprintf(`containers: [{name: main, args: [await=go, log=%d, mark=done, wait]}]`, lines))
		uid := pod.Await(node.Ready).UID
		n.KillAgent()
		n.Containerd.Kill(t)
		pod.Switch("go", true)
		pod.AwaitMarks("main done")
		n.Containerd.Start(t)
		n.StartAgent()

		var want strings.Builder
		for i := 1; i <= lines; i++ {
			fmt.Fprintln(&want, "line", i)
		}
		if log := pod.AwaitLog("main", fmt.Sprintln("line", lines)); log != want.String() {
			t.Errorf("the log has %d lines, not %d in order", strings.Count(log, "\n"), lines)
		}
		files, _ := filepath.Glob(fmt.Sprintf("%s/default_talker_%s/main/0.log*", n.LogDir, uid))
		if len(files) < 2 {
			t.Fatalf("the log was not rotated: %v", files)
		}
		stamp, rest, _ := strings.Cut(n.ReadFile(files[0]), " ")
		if _, err := time.Parse(time.RFC3339Nano, stamp); err != nil || !strings.HasPrefix(rest, "stdout F line ") {
			t.Errorf("%s is not in CRI format: %s %.40s", files[0], stamp, rest)
		}
	}, node.Flags("--container-log-max-size=1Mi"))
}

func TestDamagedRecordCostsOnlyItsOwnPodARestart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		damaged, other := n.ApplyPod("damaged", waiter), n.ApplyPod("other", waiter)
		before := damaged.Await(node.Ready)
		other.Await(node.Ready)
		n.KillAgent()
		must(t, os.Truncate(filepath.Join(n.StateDir, "records", string(before.UID)+".json"), 0))
		n.StartAgent()

		n.AwaitEvent(node.Name, "DamagedRecord", string(before.UID))
		damaged.Await(node.Replacing(before), node.Ready)
		old := strings.TrimPrefix(node.Status(before, "main").ContainerID, "containerd://")
		n.Eventually(func() error {
			if strings.Contains(n.Ctr("containers", "list", "--quiet"), old) {
				return fmt.Errorf("container %s is still there", old)
			}
			return nil
		})
		if timeline := other.Timeline(); len(timeline) != 1 {
			t.Errorf("the other pod was disturbed:\n%v", timeline)
		}
	})
}

func TestPrivateContainerdOutlivesTheAgent(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		web.Await(node.Ready)
		pid := web.PID("main")
		n.StopAgent()
		other := append(append([]string{"reset"}, n.AgentFlags()...), "--containerd="+n.Dir+"/other.sock")
		if refused := n.Try("", other...); refused.Code == 0 || !strings.Contains(refused.Stderr, "--containerd=private") {
			t.Errorf("reset with another containerd gave %+v", refused)
		}
		n.StartAgent()
		if web.PID("main") != pid || web.Exec("main", "echo here") != "here" {
			t.Error("the pod was not adopted")
		}
	}, node.PrivateContainerd)
}

func TestPodsStoppedOnExitGoByPriorityAndComeBack(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		high := n.ApplyPod("high", `{priorityClassName: system-node-critical, initContainers: [{name: setup}], containers: [{name: main, args: [wait]}]}`)
		low := n.ApplyPod("low", `{restartPolicy: Never, containers: [{name: main, args: [linger=500ms, wait]}]}`)
		high.AwaitMarks("main start")
		low.AwaitMarks("main start")
		n.StopAgent()
		if left := n.Leftovers(); len(left) > 0 {
			t.Errorf("the stopped pods have left %q", left)
		}
		if lowExit, highSignal := low.AwaitMarks("main exit")[0], high.AwaitMarks("main SIGTERM")[0]; highSignal.At.Before(lowExit.At) {
			t.Error("the pod of higher priority was stopped first")
		}
		n.StartAgent()
		high.AwaitOrder("setup start", "main start", "main exit", "setup start", "main start")
		low.Await(node.Failed)
	}, node.Flags("--stop-pods-on-exit"))
}

func TestResetRemovesEveryTraceButRefusesBesideAnAgent(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		web.AwaitMarks("main start")
		reset := append([]string{"reset"}, n.AgentFlags()...)
		for _, runDir := range []string{n.RunDir, n.RunDir + "-other"} {
			refused := n.Try("", append(reset, "--run-dir="+runDir)...)
			if refused.Code == 0 || !strings.Contains(refused.Stderr, "another minilet") || len(web.Timeline()) != 1 {
				t.Fatalf("reset in %s beside a running agent gave %+v", runDir, refused)
			}
		}
		n.StopAgent()
		n.Minilet(reset...)
		web.AwaitOrder("main SIGTERM", "main exit")
		for _, dir := range []string{n.StateDir, n.RunDir, n.LogDir, "/sys/class/net/minilet0"} {
			if entries, err := os.ReadDir(dir); !os.IsNotExist(err) {
				t.Errorf("%s is left, with %v", dir, entries)
			}
		}
		if left := append(n.Leftovers(), strings.Fields(n.Ctr("images", "list", "--quiet"))...); len(left) > 0 {
			t.Errorf("reset has left %q", left)
		}
	})
}
