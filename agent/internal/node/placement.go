package node

import (
	"maps"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/minilet/minilet/cgroups"
)

const reasonTaint = "TaintToleration"

// Matches reports whether a pod with this spec belongs on the node, by its name, labels and taints. The cordon and
// pressure, which pass, do not count.
func (n *Node) Matches(spec *v1.PodSpec) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return wrongNode(spec, n.object) == refusal{} && untolerated(spec, n.object, v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute) == refusal{}
}

// Elsewhere reports whether a spec asks for another node, by name or labels.
func (n *Node) Elsewhere(spec *v1.PodSpec) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return wrongNode(spec, n.object) != refusal{}
}

func wrongNode(spec *v1.PodSpec, node *v1.Node) refusal {
	if spec.NodeName != "" && spec.NodeName != node.Name {
		return refuse("NodeName", "The pod is for node %s, and this is %s.", spec.NodeName, node.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		if value, has := node.Labels[key]; !has || value != spec.NodeSelector[key] {
			return refuse("NodeAffinity", "The pod's nodeSelector needs the label %s=%s, which the node does not have.", key, spec.NodeSelector[key])
		}
	}
	switch matches, err := nodeaffinity.NewRequiredNodeAffinity(nil, spec.Affinity).Match(node); {
	case err != nil:
		return refuse("NodeAffinity", "The pod's required node affinity is invalid: %v.", err)
	case !matches:
		return refuse("NodeAffinity", "The node matches no term of the pod's required node affinity.")
	}
	return refusal{}
}

func untolerated(spec *v1.PodSpec, node *v1.Node, effects ...v1.TaintEffect) refusal {
	for _, taint := range node.Spec.Taints {
		if slices.Contains(effects, taint.Effect) && !derived(taint) && !tolerates(taint, spec.Tolerations...) {
			return refuse(reasonTaint, "The node has the taint %s, which the pod does not tolerate.", taint.ToString())
		}
	}
	return refusal{}
}

func tolerates(taint v1.Taint, tolerations ...v1.Toleration) bool {
	const withLtAndGt = true
	return corev1.TolerationsTolerateTaint(logr.Discard(), tolerations, &taint, withLtAndGt)
}

func cordoned(spec *v1.PodSpec, node *v1.Node) refusal {
	if node.Spec.Unschedulable && !tolerates(noSchedule(v1.TaintNodeUnschedulable), spec.Tolerations...) {
		return refuse("NodeUnschedulable", "The node is cordoned; `minilet uncordon` lets new pods start.")
	}
	return refusal{}
}

// pressureRefusal has the kubelet's rules, except that an evicted pod returns to a pressure only where that is allowed.
func (n *Node) pressureRefusal(info *podInfo) refusal {
	for _, p := range pressures {
		condition := conditionOf(n.object.Status.Conditions, p.condition)
		if condition.Status != v1.ConditionTrue || info.Returning && n.returnsAllowed[p.condition] {
			continue
		}
		if info.Returning {
			return refuse(string(p.condition), "An evicted pod returns when %s has cleared. %s", p.condition, condition.Message)
		}
		bearable := p.condition == v1.NodeMemoryPressure &&
			(cgroups.QOSClass(info.Pod) != v1.PodQOSBestEffort || tolerates(noSchedule(p.taint), info.Pod.Spec.Tolerations...))
		if !bearable && info.priority() < CriticalPriority {
			return refuse(string(p.condition), "The pod starts when %s has cleared. %s", p.condition, condition.Message)
		}
	}
	return refusal{}
}
