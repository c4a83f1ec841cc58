//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/minilet/minilet/test/internal/node"
)

func nodeObject(n *node.Node) *v1.Node { return node.Get[*v1.Node](n, "/api/v1/nodes/"+node.Name) }

// awaitNodeCondition returns the Node once a condition has a status, with text in its message.
func awaitNodeCondition(n *node.Node, kind v1.NodeConditionType, status v1.ConditionStatus, text string) (found *v1.Node) {
	node.Await(n, "/api/v1/nodes", fmt.Sprintf("%s to be %s, saying %q", kind, status, text), func(nodes []*v1.Node) bool {
		if len(nodes) != 1 {
			return false
		}
		found = nodes[0]
		return slices.ContainsFunc(found.Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Type == kind && c.Status == status && strings.Contains(c.Message, text)
		})
	})
	return found
}

func TestNodeDescribesTheMachine(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		awaitNodeCondition(n, v1.NodeReady, v1.ConditionTrue, "")
		got := nodeObject(n)
		capacity, allocatable, info := got.Status.Capacity, got.Status.Allocatable, got.Status.NodeInfo
		const reserved, withheld = 256 << 20, 100 << 20
		for what, pair := range map[string][2]string{
			"cpu":             {capacity.Cpu().String(), strconv.Itoa(runtime.NumCPU())},
			"allocatable cpu": {allocatable.Cpu().String(), fmt.Sprintf("%dm", runtime.NumCPU()*1000-100)},
			"memory":          {fmt.Sprint(capacity.Memory().Value() - allocatable.Memory().Value() - inHugepages(capacity)), fmt.Sprint(reserved + withheld)},
			"pods":            {allocatable.Pods().String(), "7"},
			"cameras":         {allocatable.Name("example.com/camera", "").String(), "2"},
			"labels":          {got.Labels["site"] + " " + got.Labels[v1.LabelHostname] + " " + got.Labels[v1.LabelArchStable], "mill " + node.Name + " " + runtime.GOARCH},
			"taint":           {got.Spec.Taints[0].ToString(), "slow=disk:PreferNoSchedule"},
			"kernel":          {info.KernelVersion, strings.TrimSpace(n.ReadFile("/proc/sys/kernel/osrelease"))},
			"runtime":         {strings.SplitAfter(info.ContainerRuntimeVersion, "//")[0], "containerd://"},
		} {
			if pair[0] != pair[1] {
				t.Errorf("%s: got %q, want %q", what, pair[0], pair[1])
			}
		}
		if _, err := version.ParseSemantic(info.KubeletVersion); err != nil {
			t.Error(err)
		}

		web := n.ApplyPod("web", `containers: [{name: main, args: [wait], resources: {limits: {cpu: 100m, memory: 64Mi}}}]`)
		if hostIP := web.Await(node.Ready).Status.HostIP; hostIP != got.Status.Addresses[0].Address {
			t.Errorf("the pod's hostIP is %s, and the node's addresses are %v", hostIP, got.Status.Addresses)
		}
		limit := cgroupOf(n, web.PID("main")).parent().parent().memoryLimit()
		if want := fmt.Sprint(capacity.Memory().Value() - reserved); limit != want {
			t.Errorf("all pods together may use %s bytes, want %s", limit, want)
		}
	}, node.Flags("--system-reserved=cpu=100m,memory=256Mi", "--max-pods=7", "--extended-resources=example.com/camera=2",
		"--node-labels=site=mill", "--register-with-taints=slow=disk:PreferNoSchedule", "--eviction-hard=memory.available<100Mi"))
}

func TestNodeThatShrinksBelowItsPodsLeavesThemAlone(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		small := n.ApplyPod("small", waiter)
		large := n.ApplyPod("large", `containers: [{name: main, args: [grow=120, mark=full, wait]}]`)
		small.Await(node.Ready)
		large.AwaitMarks("main full")

		n.StopAgent()
		node.PodMemory(100)(n)
		n.StartAgent()
		n.AwaitEvent(node.Name, "FailedNodeAllocatableEnforcement", "the pods hold more than the new limit of 100Mi of memory")
		if memory := nodeObject(n).Status.Allocatable.Memory(); memory.Value() > 100<<20 {
			t.Errorf("%v of memory is allocatable", memory)
		}
		assertNotEvicted(t, n, small, large)

		large.Remove()
		root := cgroupOf(n, small.PID("main")).parent().parent().parent()
		n.Eventually(func() error {
			if limit := root.memoryLimit(); limit != fmt.Sprint(100<<20) {
				return fmt.Errorf("all pods together may use %s bytes", limit)
			}
			return nil
		})
	}, node.Flags("--eviction-hard=memory.available<10Mi"))
}

func inHugepages(capacity v1.ResourceList) (bytes int64) {
	for name, amount := range capacity {
		if strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix) {
			bytes += amount.Value()
		}
	}
	return bytes
}

func TestNodeIsReadyWhileContainerdAnswers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		awaitNodeCondition(n, v1.NodeReady, v1.ConditionTrue, "")
		n.Containerd.Kill(t)
		awaitNodeCondition(n, v1.NodeReady, v1.ConditionFalse, "")
		n.AwaitEvent(node.Name, "NodeNotReady", "containerd")
		n.Containerd.Start(t)
		awaitNodeCondition(n, v1.NodeReady, v1.ConditionTrue, "")
	})
}

func TestNodeKeepsItsCordonLabelsAndTaintsAcrossARestart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		old := n.ApplyPod("old", waiter)
		first := old.Await(node.Ready)
		picky := n.ApplyPod("picky", `
			nodeSelector: {disk: ssd}
			containers: [{name: main, args: [wait]}]`)
		picky.Await(refused("NodeAffinity", "disk=ssd"))
		n.Minilet("cordon")
		n.Minilet("taint", "dedicated=db:NoSchedule")
		n.Minilet("label", "disk=ssd")

		n.KillAgent()
		n.StartAgent()
		picky.Await(refused("TaintToleration", "dedicated=db:NoSchedule"))
		old.Apply(`containers: [{name: edited, args: [wait]}]`).Await(node.Replacing(first), node.Ready)
		n.Minilet("taint", "dedicated-")
		picky.Await(refused("NodeUnschedulable", "cordoned"))
		n.Minilet("uncordon")
		picky.Await(node.Ready)
	})
}

func TestNodeDrainedOfItsPodsGetsThemBackOnUncordon(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		first := web.Await(node.Ready)
		web.AwaitMarks("main start") // before which it would not mark a signal
		n.Minilet("drain")
		web.AwaitOrder("main SIGTERM", "main exit")
		web.Await(node.Replacing(first), refused("NodeUnschedulable", "cordoned"))
		n.Minilet("uncordon")
		web.Await(node.Ready)
	})
}

func TestNodeTaintEvictsAfterTolerationSecondsDespiteARestart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const main = "\ncontainers: [{name: main, args: [wait]}]"
		plain := n.ApplyPod("plain", main)
		patient := n.ApplyPod("patient", "tolerations: [{key: repair, operator: Exists, effect: NoExecute, tolerationSeconds: 3}]"+main)
		immune := n.ApplyPod("immune", "tolerations: [{operator: Exists}]"+main)
		for _, pod := range []*node.Pod{plain, patient, immune} {
			pod.Await(node.Ready)
		}
		n.Minilet("taint", "repair:NoExecute")
		added := nodeObject(n).Spec.Taints[0].TimeAdded
		plain.AwaitEvent("Evicted", "repair:NoExecute")
		n.KillAgent()
		n.StartAgent()
		if now := nodeObject(n).Spec.Taints[0].TimeAdded; !now.Equal(added) {
			t.Errorf("the restart moved the taint's time from %v to %v", added, now)
		}
		if stopped := patient.AwaitMarks("main SIGTERM")[0].At; stopped.Sub(added.Time) < 3*time.Second {
			t.Errorf("the taint came at %v, and the pod that tolerates it for 3 s was stopped at %v", added, stopped)
		}
		plain.Await(refused("TaintToleration", "repair"))
		patient.Await(refused("TaintToleration", "repair"))
		n.Minilet("taint", "repair-")
		plain.Await(node.Ready)
		patient.Await(node.Ready)
		expectUndisturbed(t, immune)
	})
}

func TestNodeStartsFromItsFlagsWhenItsRecordIsDamaged(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.StopAgent()
		for _, name := range []string{"objects.db", "objects.copy.db"} {
			must(t, os.WriteFile(filepath.Join(n.StateDir, "store", name), []byte("damaged"), 0o600))
		}
		n.StartAgent()
		n.AwaitEvent(node.Name, "DamagedRecord", "cordon, labels and taints")
		if labels := nodeObject(n).Labels; labels["site"] != "mill" {
			t.Errorf("the labels are %v", labels)
		}
	}, node.Flags("--node-labels=site=mill"))
}
