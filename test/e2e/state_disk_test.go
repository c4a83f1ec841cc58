//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

const stateMissing = "the node's state is missing"

// A removableDisk is a folder that is bound onto a mount point, and keeps its data while it is not.
type removableDisk struct {
	t           *testing.T
	data, point string
}

func mountRemovableDisk(t *testing.T, n *node.Node, point string) removableDisk {
	d := removableDisk{t, filepath.Join(n.Dir, "disk-"+filepath.Base(point)), point}
	must(t, os.Mkdir(d.data, 0o755))
	must(t, os.MkdirAll(point, 0o755))
	d.mount()
	return d
}

func (d removableDisk) mount()   { must(d.t, unix.Mount(d.data, d.point, "", unix.MS_BIND, "")) }
func (d removableDisk) unmount() { must(d.t, unix.Unmount(d.point, unix.MNT_DETACH)) }

// expectStateRefused asserts that the agent and doctor name a missing state, and leave the folder in its place empty.
func expectStateRefused(t *testing.T, n *node.Node, empty, why string) {
	t.Helper()
	for _, command := range []string{"run", "doctor"} {
		result := n.Try("", append([]string{command}, n.AgentFlags()...)...)
		if said := result.Stdout + result.Stderr; result.Code == 0 || !strings.Contains(said, stateMissing) || !strings.Contains(said, why) {
			t.Fatalf("minilet %s does not say %q: %+v", command, why, result)
		}
	}
	if entries, _ := os.ReadDir(empty); len(entries) > 0 {
		t.Fatalf("the agent has written %v into %s", entries, empty)
	}
}

func awaitAgentsExit(n *node.Node, pid int) {
	n.Eventually(func() error {
		if unix.Kill(pid, 0) == nil {
			return fmt.Errorf("the agent %d still runs", pid)
		}
		return nil
	})
}

// forgetEarlierStarts leaves nothing but the pods themselves to show that the node has run.
func forgetEarlierStarts(t *testing.T, n *node.Node) {
	must(t, os.Remove(n.RunDir+"/minilet-state.json"))
	must(t, os.Remove(n.LogDir+"/minilet-state.json"))
}

func TestAgentStopsWhileADiskOfItsStateIsNotMounted(t *testing.T) {
	for _, folder := range []string{"state", "state/claims"} {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				disk := mountRemovableDisk(t, n, filepath.Join(n.Dir, folder))
				n.StartAgent()
				applyClaim(n, v1.ReadWriteOnce)
				db := n.ApplyPod("db", claimUser)
				applyWorkload(n, "Job", "once", "template: "+podTemplate(n, "once", "restartPolicy: Never,", ""))
				db.Await(node.Ready)
				db.Exec("main", "echo precious >/data/file")
				n.Minilet("wait", "job/once", "--for=condition=Complete", "--timeout=80s")
				pid, jobMarks := db.PID("main"), len(n.Pod("once").Timeline())
				// A CNI plugin that is still at work for the Job's pod would make its folder again, under the disk.
				n.Eventually(func() error {
					if networks, _ := os.ReadDir(n.StateDir + "/network/pods"); len(networks) != 1 {
						return fmt.Errorf("the pods' networks are %v", networks)
					}
					return nil
				})

				disk.unmount()
				awaitAgentsExit(n, n.AgentPID())
				if !strings.Contains(n.AgentLog(), stateMissing) {
					t.Error("the agent has not said why it stopped")
				}
				if keepers := n.LogKeepers(); len(keepers) != 1 {
					t.Errorf("the pods run on, and their log keepers are %v", keepers)
				}
				expectStateRefused(t, n, disk.point, disk.point+" is not mounted")
				must(t, os.Remove(n.RunDir+"/minilet-state.json")) // as a reboot does
				expectStateRefused(t, n, disk.point, disk.point+" is not mounted")

				disk.mount()
				n.StartAgent()
				db.Await(node.Ready)
				n.Minilet("wait", "job/once", "--for=condition=Complete", "--timeout=80s")
				if db.PID("main") != pid || db.Exec("main", "cat /data/file") != "precious" || len(n.Pod("once").Timeline()) != jobMarks {
					t.Error("the database has restarted or lost its data, or the Job has run again")
				}

				// The disk has died.
				n.StopAgent()
				disk.unmount()
				n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
				n.StartAgent()
				db.Await(node.Ready)
				expectInside(t, db, "main", answers{"ls /data": ""})
			}, node.Stopped)
		})
	}
}

func TestAgentStopsWhenItFindsPodsButNotTheirState(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		web.Await(node.Ready)
		n.StopAgent()
		must(t, os.Rename(n.StateDir, n.StateDir+"-away"))
		expectStateRefused(t, n, n.StateDir, "is not the directory that")

		forgetEarlierStarts(t, n)
		const unrecorded = "has no record of them"
		n.Containerd.Kill(t)
		expectStateRefused(t, n, n.StateDir, unrecorded)
		n.Containerd.Start(t)

		// With another run directory, as after a power cut, only containerd knows.
		flags := n.Flags
		n.Flags = append(n.Flags, "--run-dir="+n.RunDir+"-new")
		expectStateRefused(t, n, n.StateDir, unrecorded)
		n.Flags = flags

		// Another node's state is no better than none.
		must(t, os.MkdirAll(n.StateDir+"/records", 0o700))
		n.WriteFile("state/minilet-state.json", `{"version":1,"id":"other"}`)
		expectStateRefused(t, n, n.StateDir+"/records", unrecorded)

		must(t, os.RemoveAll(n.StateDir))
		must(t, os.Rename(n.StateDir+"-away", n.StateDir))
		// A backup may be older than the identity that the other directories remember.
		must(t, os.Rename(n.StateDir+"/minilet-state.json", n.LogDir+"/minilet-state.json"))
		n.StartAgent()
		first := web.Await(node.Ready)
		if marks := web.Timeline(); len(marks) != 1 {
			t.Errorf("the pod was disturbed: %v", marks)
		}

		// The agent deletes a damaged record, and may be killed before it has removed that pod.
		n.StopAgent()
		must(t, os.Remove(filepath.Join(n.StateDir, "records", string(first.UID)+".json")))
		n.StartAgent()
		web.Await(node.Replacing(first), node.Ready)
	})
}

func TestResetIsTheWayOnWhenAPrivateContainerdHasLostItsState(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		disk := mountRemovableDisk(t, n, n.StateDir)
		n.StartAgent()
		web := n.ApplyPod("web", waiter)
		web.Await(node.Ready)
		pid := web.PID("main")
		n.StopAgent()
		disk.unmount()
		expectStateRefused(t, n, n.StateDir, "is not mounted")

		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if unix.Kill(pid, 0) == nil {
			t.Error("the pod has outlived the reset")
		}
		n.StartAgent()
		web.Await(node.Ready)
	}, node.Stopped, node.PrivateContainerd)
}
