package node

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pressure is one way in which the node can run low, with the kubelet's words for it.
type pressure struct {
	condition     v1.NodeConditionType
	taint         string
	resource      string
	low, relieved string // the condition's reasons
}

var pressures = []pressure{
	{v1.NodeMemoryPressure, v1.TaintNodeMemoryPressure, "memory", "KubeletHasInsufficientMemory", "KubeletHasSufficientMemory"},
	{v1.NodeDiskPressure, v1.TaintNodeDiskPressure, "disk space", "KubeletHasDiskPressure", "KubeletHasNoDiskPressure"},
	{v1.NodePIDPressure, v1.TaintNodePIDPressure, "process IDs", "KubeletHasInsufficientPID", "KubeletHasSufficientPID"},
}

func (p pressure) as(pressed bool, message string) v1.NodeCondition {
	if pressed {
		message = cmp.Or(message, "The node is low on "+p.resource+".")
		return v1.NodeCondition{Type: p.condition, Status: v1.ConditionTrue, Reason: p.low, Message: message}
	}
	message = cmp.Or(message, "The node has enough "+p.resource+".")
	return v1.NodeCondition{Type: p.condition, Status: v1.ConditionFalse, Reason: p.relieved, Message: message}
}

func notReady(message string) v1.NodeCondition {
	return v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionFalse, Reason: "KubeletNotReady", Message: message}
}

func initialConditions() (conditions []v1.NodeCondition) {
	for _, p := range pressures {
		conditions = withCondition(conditions, p.as(false, ""))
	}
	return withCondition(conditions, notReady("containerd has not answered yet."))
}

// SetPressure raises or clears MemoryPressure, DiskPressure or PIDPressure. The taint and admission follow.
func (n *Node) SetPressure(condition v1.NodeConditionType, pressed bool, message string) {
	for _, p := range pressures {
		if p.condition == condition {
			n.SetCondition(p.as(pressed, message))
		}
	}
}

// SetRuntime makes the node Ready with this version of containerd, or not ready because of fault.
func (n *Node) SetRuntime(version string, fault error) {
	n.update(func() {
		ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady", Message: "minilet can run pods."}
		if fault != nil {
			ready = notReady(fault.Error())
		} else {
			n.status.NodeInfo.ContainerRuntimeVersion = "containerd://" + version
		}
		n.status.Conditions = withCondition(n.status.Conditions, ready)
	})
}

// SetCondition adds or replaces a condition, and fills in the times that it lacks.
func (n *Node) SetCondition(condition v1.NodeCondition) {
	n.update(func() { n.status.Conditions = withCondition(n.status.Conditions, condition) })
}

// withCondition leaves the times of a condition that says nothing new, so that an idle node's status stands still.
func withCondition(conditions []v1.NodeCondition, next v1.NodeCondition) []v1.NodeCondition {
	last, now := conditionOf(conditions, next.Type), metav1.Now()
	transition, heartbeat := now, now
	if last.Status == next.Status {
		transition = last.LastTransitionTime
		if last.Reason == next.Reason && last.Message == next.Message {
			heartbeat = last.LastHeartbeatTime
		}
	}
	next.LastTransitionTime = cmp.Or(next.LastTransitionTime, transition)
	next.LastHeartbeatTime = cmp.Or(next.LastHeartbeatTime, heartbeat)
	conditions = slices.Clone(conditions)
	if i := slices.Index(conditions, last); i >= 0 {
		conditions[i] = next
		return conditions
	}
	// Ready stays last, where scripts look for it.
	return slices.Insert(conditions, readyIndex(conditions), next)
}

func readyIndex(conditions []v1.NodeCondition) int {
	if last := len(conditions) - 1; last >= 0 && conditions[last].Type == v1.NodeReady {
		return last
	}
	return len(conditions)
}

func conditionOf(conditions []v1.NodeCondition, kind v1.NodeConditionType) v1.NodeCondition {
	for _, condition := range conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.NodeCondition{}
}

// update makes a change to the record or the status, publishes it, and draws the consequences for the pods.
func (n *Node) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	before, after := n.object, n.compose()
	n.object = after
	n.config.Store.Nodes.Put(after)
	n.announceChanges(before, after)
	same := equality.Semantic.DeepEqual
	if !same(before.Spec, after.Spec) || !same(before.Labels, after.Labels) || !same(before.Status.Allocatable, after.Status.Allocatable) {
		n.enforceTaints()
		n.admitWaiting()
	}
}

func (n *Node) compose() *v1.Node {
	r := n.record
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.config.Name, UID: r.UID, CreationTimestamp: r.Created, Labels: r.Labels, Annotations: r.Annotations},
		Spec:       v1.NodeSpec{Unschedulable: r.Cordoned, Taints: slices.Clone(r.Taints)},
		Status:     n.status,
	}
	if r.Cordoned {
		node.Spec.Taints = append(node.Spec.Taints, noSchedule(v1.TaintNodeUnschedulable))
	}
	for _, p := range pressures {
		if conditionOf(n.status.Conditions, p.condition).Status == v1.ConditionTrue {
			node.Spec.Taints = append(node.Spec.Taints, noSchedule(p.taint))
		}
	}
	return node
}

func noSchedule(key string) v1.Taint { return v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule} }

// derived tells the taints that stand for the cordon or for a condition.
func derived(taint v1.Taint) bool {
	return taint.Effect == v1.TaintEffectNoSchedule &&
		(taint.Key == v1.TaintNodeUnschedulable || slices.ContainsFunc(pressures, func(p pressure) bool { return p.taint == taint.Key }))
}

func (n *Node) announceChanges(before, after *v1.Node) {
	switch {
	case after.Spec.Unschedulable && !before.Spec.Unschedulable:
		n.announce(v1.EventTypeNormal, "NodeNotSchedulable", "The node is cordoned.")
	case before.Spec.Unschedulable && !after.Spec.Unschedulable:
		n.announce(v1.EventTypeNormal, "NodeSchedulable", "The node is no longer cordoned.")
	}
	for _, condition := range after.Status.Conditions {
		reason, isOurs := strings.CutPrefix(condition.Reason, "Kubelet")
		if !isOurs || condition.Status == conditionOf(before.Status.Conditions, condition.Type).Status {
			continue
		}
		eventType := v1.EventTypeWarning
		if (condition.Status == v1.ConditionTrue) == (condition.Type == v1.NodeReady) {
			eventType = v1.EventTypeNormal
		}
		n.announce(eventType, "Node"+reason, condition.Message)
	}
}
