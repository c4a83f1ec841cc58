//go:build privileged

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// chattyNode has a pod that prints 6 MB at a time, on a state disk of 16 MiB that a neighbour's claim shares.
type chattyNode struct {
	*node.Node
	t                 *testing.T
	chatty, neighbour *node.Pod
	bursts            int
}

func newChattyNode(t *testing.T, n *node.Node) *chattyNode {
	n.UseSmallDisk(16, 2000)
	n.StartAgent()
	n.Apply("claim.yaml", `
		apiVersion: v1
		kind: PersistentVolumeClaim
		metadata: {name: data}
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 4Mi}}}`)
	c := &chattyNode{Node: n, t: t}
	c.chatty = n.ApplyPod("chatty", `
		terminationGracePeriodSeconds: 0
		containers:
		- name: main
		  command: [sh, -c]
		  args:
		  - for i in $(seq 99); do
		      until [ -e /timeline/go-$i ]; do sleep 0.02; done;
		      yes $(seq -s- 40) | head -n 54000; echo burst $i; touch /timeline/done-$i;
		    done`)
	c.neighbour = n.ApplyPod("neighbour", `
		terminationGracePeriodSeconds: 0
		volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
		containers:
		- name: main
		  volumeMounts: [{name: data, mountPath: /data}]
		  command: [sh, -ec]
		  args:
		  - for i in $(seq 99); do
		      until [ -e /timeline/go-$i ]; do sleep 0.02; done;
		      dd if=/dev/zero of=/data/file bs=1M count=2; touch /timeline/done-$i;
		    done`)
	c.chatty.Await(node.Ready)
	c.neighbour.Await(node.Ready)
	return c
}

// flood prints more than the disk holds. After each burst it waits for settled, and has the neighbour write.
func (c *chattyNode) flood(settled func() error) {
	c.t.Helper()
	for range 3 {
		c.bursts++
		for _, pod := range []*node.Pod{c.chatty, c.neighbour} {
			pod.Switch(fmt.Sprint("go-", c.bursts), true)
			c.Eventually(func() error { return syscall.Access(fmt.Sprint(pod.Dir(), "/done-", c.bursts), syscall.F_OK) })
			c.Eventually(settled)
		}
	}
}

// copied holds when the log has the last burst, and the spool has been freed.
func (c *chattyNode) copied() error {
	files, _ := filepath.Glob(c.LogDir + "/default_chatty_*/main/0.log")
	if len(files) != 1 || !strings.HasSuffix(testhost.Tail(files[0], 1), fmt.Sprint(" stdout F burst ", c.bursts)) {
		return fmt.Errorf("%v does not end with burst %d", files, c.bursts)
	}
	return c.takesAtMost(2<<20 + 768<<10)
}

// trimmed holds when the spool is no larger than the log may be.
func (c *chattyNode) trimmed() error { return c.takesAtMost(2 * (2<<20 + 768<<10)) }

func (c *chattyNode) takesAtMost(limit int64) error {
	var used int64
	for _, root := range []string{c.LogDir, c.StateDir + "/spool"} {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			var stat syscall.Stat_t
			if strings.Contains(path, "_chatty_") && syscall.Stat(path, &stat) == nil {
				used += stat.Blocks * 512
			}
			return nil
		})
	}
	if used > limit {
		return fmt.Errorf("the pod's output takes %d bytes, more than %d", used, limit)
	}
	return nil
}

func awaitLogKeepers(n *node.Node, count int) {
	n.Eventually(func() error {
		if keepers := n.LogKeepers(); len(keepers) != count {
			return fmt.Errorf("the log keepers are %v, want %d", keepers, count)
		}
		return nil
	})
}

func TestOutputStaysWithinTheLogLimitsWhateverTheAgentDoes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		c := newChattyNode(t, n)

		t.Log("stopped, and then unable to start")
		n.StopAgent()
		if result := n.Try("", append(append([]string{"run"}, n.AgentFlags()...), "--container-log-max-files=0")...); result.Code == 0 {
			t.Fatal("the agent has accepted a bad configuration")
		}
		c.flood(c.copied)

		t.Log("frozen")
		n.StartAgent()
		awaitLogKeepers(n, 1)
		must(t, syscall.Kill(n.AgentPID(), syscall.SIGSTOP))
		c.flood(c.trimmed)
		must(t, syscall.Kill(n.AgentPID(), syscall.SIGCONT))
		n.Eventually(c.copied)

		t.Log("killed, after its keeper was")
		n.KillLogKeeper()
		awaitLogKeepers(n, 1)
		n.KillAgent()
		c.flood(c.copied)

		n.StartAgent()
		for _, pod := range []*node.Pod{c.chatty, c.neighbour} {
			if restarts := node.Status(pod.Await(node.Ready), "main").RestartCount; restarts > 0 {
				t.Errorf("%s has restarted %d times", pod.Name, restarts)
			}
		}
	}, node.Stopped, node.Flags("--container-log-max-size=1Mi", "--container-log-max-files=2"))
}

func TestLogKeeperKeepsTimeAndOrderAndEndsWithTheLastContainer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("talker", `
			restartPolicy: Never
			containers:
			- name: main
			  command: [sh, -c, 'w() { until [ -e /timeline/$1 ]; do sleep 0.02; done; echo $1; }; w one; w two >&2; w three']`)
		log := fmt.Sprintf("%s/default_talker_%s/main/0.log", n.LogDir, pod.Await(node.Ready).UID)
		n.StopAgent()
		for _, line := range []string{"one", "two", "three"} {
			pod.Switch(line, true)
			n.Eventually(func() error {
				if last := testhost.Tail(log, 1); !strings.HasSuffix(last, " F "+line) {
					return fmt.Errorf("the log ends with %q, not with %s", last, line)
				}
				return nil
			})
		}
		awaitLogKeepers(n, 0)

		n.StartAgent()
		pod.Await(node.Succeeded)
		lines := strings.Fields(pod.Logs("main", "--timestamps"))
		if len(lines) != 6 || lines[1]+lines[3]+lines[5] != "onetwothree" || lines[0] >= lines[2] || lines[2] >= lines[4] {
			t.Errorf("the log is %q", lines)
		}
	})
}

// Most of an idle program's memory is what its packages allocate as they are initialised.
func TestLogKeeperTakesOverBeforeTheLargePackagesAreInitialised(t *testing.T) {
	testhost.Require(t)
	keeper := exec.Cmd{Path: testhost.Minilet(t), Args: []string{"minilet-logs"}, Env: append(os.Environ(), "GODEBUG=inittrace=1")}
	trace, _ := keeper.CombinedOutput() // It fails for want of arguments.
	if text := string(trace); !strings.Contains(text, "init os ") || !strings.Contains(text, "minilet-logs is started by the agent") ||
		strings.Contains(text, "init k8s.io/api/") || strings.Contains(text, "init net/http ") {
		t.Errorf("it printed:\n%s", text)
	}
}
