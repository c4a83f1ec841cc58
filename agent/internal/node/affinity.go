package node

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

const reasonPodAffinity = "PodAffinity"

// topology is all that the rules between pods need to know, beside the pods.
type topology struct {
	node            *v1.Node
	namespaceLabels func(name string) labels.Set
	exclusiveClaim  func(namespace, name string) bool
}

func (n *Node) namespaceLabels(name string) labels.Set {
	implied := labels.Set{v1.LabelMetadataName: name}
	if namespace, ok := n.config.Store.Namespaces.Get("", name); ok {
		return labels.Merge(namespace.Labels, implied)
	}
	return implied
}

// podTerm is a required term of pod affinity or anti-affinity, compiled.
type podTerm struct {
	pods              labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector // may be nil
	topologyKey       string
}

func requiredPodTerms(pod *v1.Pod) (affinity, antiAffinity []podTerm) {
	compile := func(terms []v1.PodAffinityTerm) (compiled []podTerm) {
		for _, term := range terms {
			compiled = append(compiled, compileTerm(term, pod))
		}
		return compiled
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		affinity = compile(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		antiAffinity = compile(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return affinity, antiAffinity
}

func compileTerm(term v1.PodAffinityTerm, owner *v1.Pod) podTerm {
	compiled := podTerm{pods: selectorOf(term.LabelSelector), namespaces: term.Namespaces, topologyKey: term.TopologyKey}
	for operator, keys := range map[selection.Operator][]string{selection.In: term.MatchLabelKeys, selection.NotIn: term.MismatchLabelKeys} {
		for _, key := range keys {
			value, has := owner.Labels[key]
			if requirement, err := labels.NewRequirement(key, operator, []string{value}); has && err == nil {
				compiled.pods = compiled.pods.Add(*requirement)
			}
		}
	}
	if term.NamespaceSelector != nil {
		compiled.namespaceSelector = selectorOf(term.NamespaceSelector)
	} else if len(term.Namespaces) == 0 {
		compiled.namespaces = []string{owner.Namespace}
	}
	return compiled
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil { // validation lets none through
		return labels.Nothing()
	}
	return compiled
}

// selects reports whether a term finds a pod of this node. A node without the topology key is in no domain.
func (at topology) selects(term podTerm, pod *v1.Pod) bool {
	if _, inDomain := at.node.Labels[term.topologyKey]; !inDomain || !term.pods.Matches(labels.Set(pod.Labels)) {
		return false
	}
	return slices.Contains(term.namespaces, pod.Namespace) ||
		term.namespaceSelector != nil && term.namespaceSelector.Matches(at.namespaceLabels(pod.Namespace))
}

func (at topology) selectsAll(terms []podTerm, pod *v1.Pod) bool {
	return !slices.ContainsFunc(terms, func(term podTerm) bool { return !at.selects(term, pod) })
}

func (at topology) selectsAny(terms []podTerm, pod *v1.Pod) bool {
	return slices.ContainsFunc(terms, func(term podTerm) bool { return at.selects(term, pod) })
}

// needsAffinityMatch is false for a pod that matches its own affinity, so that the first of a group can start.
func (at topology) needsAffinityMatch(info *podInfo) bool {
	return !at.selectsAll(info.affinity, info.Pod)
}

// unmetAffinity looks, as Kubernetes' scheduler does, for one pod that meets all the terms of the affinity.
func (at topology) unmetAffinity(info *podInfo, set *podSet) refusal {
	if !at.needsAffinityMatch(info) {
		return refusal{}
	}
	for _, term := range info.affinity {
		if _, has := at.node.Labels[term.topologyKey]; !has {
			return refuse(reasonPodAffinity, "The pod's required pod affinity has the topologyKey %s, and the node has no such label.", term.topologyKey)
		}
	}
	for member := range set.members {
		if !member.Leaving && at.selectsAll(info.affinity, member.Pod) {
			return refusal{}
		}
	}
	return refuse(reasonPodAffinity, "No pod on the node matches the pod's required pod affinity.")
}

// antiAffinityConflicts are the members that a pod's anti-affinity selects, and those whose anti-affinity selects it.
func (at topology) antiAffinityConflicts(info *podInfo, set *podSet) (others []*podInfo) {
	suspects := set.withAntiAffinity
	if len(info.antiAffinity) > 0 {
		suspects = set.members
	}
	for member := range suspects {
		if at.selectsAny(info.antiAffinity, member.Pod) || at.selectsAny(member.antiAffinity, info.Pod) {
			others = append(others, member)
		}
	}
	return others
}
