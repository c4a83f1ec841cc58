//go:build privileged

package e2e

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// refused holds for a pod that waits for a place, for this reason and with text in its message.
func refused(reason, text string) node.Condition {
	return node.Condition{
		What: fmt.Sprintf("Pending for %s, saying %q", reason, text),
		Holds: func(pod *v1.Pod) bool {
			return pod.Status.Phase == v1.PodPending && pod.Status.Reason == reason && strings.Contains(pod.Status.Message, text)
		},
	}
}

// takingSlots is a pod's spec. Unlike CPU and memory, an extended resource is the same on every machine.
func takingSlots(slots int) string {
	return fmt.Sprintf("\ncontainers: [{name: main, args: [wait], resources: {limits: {example.com/slot: %d}}}]", slots)
}

var fourSlots = node.Flags("--extended-resources=example.com/slot=4")

func expectUndisturbed(t *testing.T, pod *node.Pod) {
	t.Helper()
	pod.AwaitMarks("main start") // a pod can be ready before its program has said so
	if marks := pod.Timeline(); marks.Count("main start") != 1 || marks.Count("main SIGTERM") != 0 {
		t.Errorf("pod %s was disturbed: %v", pod.Name, marks)
	}
}

func TestAdmissionMakesAPodWaitUntilItFits(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		first := n.ApplyPod("first", takingSlots(3))
		running := first.Await(node.Ready)
		second := n.ApplyPod("second", takingSlots(2))
		second.Await(refused("OutOfexample.com/slot", "requests 2, other pods have 3, and the node can allocate 4"),
			node.Has(v1.PodScheduled, v1.ConditionFalse))
		n.ApplyPod("vast", `containers: [{name: main, resources: {requests: {memory: 1Pi}}}]`).Await(refused("OutOfmemory", "1Pi"))
		n.ApplyPod("lost", "nodeName: elsewhere"+takingSlots(0)).Await(refused("NodeName", "elsewhere"))

		first.Apply(takingSlots(4)).Await(node.Replacing(running), node.Ready)
		second.Await(refused("OutOfexample.com/slot", "other pods have 4"))
		first.Remove()
		second.Await(node.Ready)
	}, fourSlots)
}

func TestAdmissionKeepsRunningPodsOnANodeThatHasShrunk(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		resident := n.ApplyPod("resident", takingSlots(3))
		resident.Await(node.Ready)
		next := n.ApplyPod("next", takingSlots(0))
		next.Await(refused("OutOfpods", "can allocate 1"))

		n.KillAgent()
		n.Flags = []string{"--max-pods=2", "--extended-resources=example.com/slot=1"}
		n.StartAgent()
		next.Await(node.Ready)
		resident.Await(node.Ready)
		expectUndisturbed(t, resident)
	}, fourSlots, node.Flags("--max-pods=1"))
}

func TestAdmissionFollowsPortsAndAffinityBetweenPods(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const term = "{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}}]}"
		const serving = `containers: [{name: main, args: [wait], ports: [{containerPort: 80, hostPort: 8080}]}]`
		friend := n.ApplyPod("friend", "affinity: {podAffinity: "+term+"}"+takingSlots(0))
		friend.Await(refused("PodAffinity", "No pod"))
		db := n.ApplyPod("db", serving, func(pod *v1.Pod) { pod.Labels = map[string]string{"app": "db"} })
		friend.Await(node.Ready)

		foe := n.ApplyPod("foe", "affinity: {podAntiAffinity: "+term+"}"+takingSlots(0))
		foe.Await(refused("PodAntiAffinity", "default/db"))
		rival := n.ApplyPod("rival", serving)
		rival.Await(refused("NodePorts", "8080/TCP is taken by pod default/db"))
		db.Remove()
		foe.Await(node.Ready)
		rival.Await(node.Ready)
		expectUndisturbed(t, friend)
	})
}

func TestAdmissionPreemptsTheFewestPodsOfLowerPriority(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		small, large := n.ApplyPod("small", takingSlots(1)), n.ApplyPod("large", takingSlots(3))
		small.Await(node.Ready)
		victim := large.Await(node.Ready)
		large.AwaitMarks("main start") // before which it would not mark its exit
		urgent := n.ApplyPod("urgent", "priorityClassName: high"+takingSlots(2))
		urgent.Await(refused("PriorityClassNotFound", "high"))

		n.Apply("high.yaml", `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}`)
		if priority := urgent.Await(node.Ready).Spec.Priority; *priority != 1000 {
			t.Errorf("the pod's priority is %d", *priority)
		}
		large.AwaitEvent("Preempted", "default/urgent")
		large.Await(node.Replacing(victim), refused("OutOfexample.com/slot", "other pods have 3"))
		if left, came := large.AwaitMarks("main exit")[0], urgent.AwaitMarks("main start")[0]; came.At.Before(left.At) {
			t.Errorf("the preemptor started at %v, before its victim's end at %v", came.At, left.At)
		}
		urgent.Remove()
		large.Await(node.Ready)
		expectUndisturbed(t, small)
	}, fourSlots)
}

func TestAdmissionPreemptsNothingForThePlaceOfAPodRemovedWhileTheAgentWasDown(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		low, old := n.ApplyPod("low", takingSlots(2)), n.ApplyPod("old", "priority: 5"+takingSlots(2))
		low.Await(node.Ready)
		old.Await(node.Ready)
		n.KillAgent()
		old.Remove()
		urgent := n.ApplyPod("urgent", "priority: 10"+takingSlots(2))
		n.StartAgent()
		urgent.Await(node.Ready)
		expectUndisturbed(t, low)
	}, fourSlots)
}

func TestAdmissionLetsAPodRunOnUntilItsEditCanStart(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web, other := n.ApplyPod("web", takingSlots(2)), n.ApplyPod("other", takingSlots(2))
		first := web.Await(node.Ready)
		other.Await(node.Ready)
		web.Apply(takingSlots(3)).AwaitEvent("EditPostponed", "requests 3, other pods have 2")
		n.KillAgent()
		n.StartAgent()
		web.Await(node.Ready, node.Condition{What: "saying why it is unchanged", Holds: func(pod *v1.Pod) bool {
			return strings.Contains(pod.Status.Message, "until its edited version can start")
		}})
		expectUndisturbed(t, web)
		other.Remove()
		web.Await(node.Replacing(first), node.Ready)
	}, fourSlots)
}

func TestAdmissionPostponesAnEditOnlyUntilItIsUndoneOrThePodEnds(t *testing.T) {
	const spec = "restartPolicy: Never\ncontainers: [{name: main, args: [await=go]}]"
	postponed := func(want bool) node.Condition {
		return node.Condition{What: fmt.Sprint("postponing an edit: ", want), Holds: func(pod *v1.Pod) bool {
			return pod.Status.Phase == v1.PodRunning && strings.Contains(pod.Status.Message, "no PriorityClass typo") == want
		}}
	}
	node.Run(t, func(n *node.Node) {
		job := n.ApplyPod("job", spec)
		first := job.Await(node.Ready)
		job.Apply("priorityClassName: typo\n" + spec).Await(postponed(true))
		job.Apply(spec).Await(postponed(false))
		job.Apply("priorityClassName: typo\n" + spec).Await(postponed(true))
		expectUndisturbed(t, job)
		job.Switch("go", true)
		job.Await(node.Replacing(first), refused("PriorityClassNotFound", "typo"))
	})
}

func TestAdmissionAppliesLimitRangesAndQuotas(t *testing.T) {
	const policies = `
		apiVersion: v1
		kind: LimitRange
		metadata: {name: bounds}
		spec: {limits: [{type: Container, default: {memory: 64Mi}, max: {memory: 128Mi}}]}
		---
		apiVersion: v1
		kind: ResourceQuota
		metadata: {name: cap}
		spec: {hard: {limits.memory: %s}}`
	node.Run(t, func(n *node.Node) {
		n.Apply("policies.yaml", fmt.Sprintf(policies, "100Mi"))
		awaitUsed := func(want string) {
			node.Await(n, "/api/v1/resourcequotas", want+" to be used", func(quotas []*v1.ResourceQuota) bool {
				return len(quotas) == 1 && len(quotas[0].Status.Used) > 0 && quotas[0].Status.Used.Name(v1.ResourceLimitsMemory, "").String() == want
			})
		}
		awaitUsed("0")
		first := n.ApplyPod("first", takingSlots(0))
		if pod := first.Await(node.Ready); pod.Spec.Containers[0].Resources.Limits.Memory().String() != "64Mi" || pod.Status.QOSClass != v1.PodQOSBurstable {
			t.Errorf("the pod is %s, with %v", pod.Status.QOSClass, pod.Spec.Containers[0].Resources)
		}
		second := n.ApplyPod("second", takingSlots(0))
		second.Await(refused("ExceededQuota", "allows 100Mi of limits.memory: the pod needs 64Mi, and other pods have 64Mi"))
		n.ApplyPod("greedy", `containers: [{name: main, resources: {limits: {memory: 1Gi}}}]`).Await(refused("LimitRange", "128Mi"))
		if check := n.Try("", "check", n.Manifests); check.Code != 1 || !strings.Contains(check.Stdout, "2 errors") {
			t.Errorf("minilet check: %+v", check)
		}

		n.Apply("policies.yaml", fmt.Sprintf(policies, "1Gi"))
		second.Await(node.Ready)
		n.KillAgent()
		n.StartAgent()
		awaitUsed("128Mi")
		expectUndisturbed(t, first)
	})
}
