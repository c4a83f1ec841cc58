package netpolicy

import (
	"errors"
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// A direction is seen from the pod that a policy selects.
type direction = networkingv1.PolicyType

const (
	ingress = networkingv1.PolicyTypeIngress
	egress  = networkingv1.PolicyTypeEgress
)

// A policy is a NetworkPolicy, parsed. It knows of no pod.
type policy struct {
	object  *networkingv1.NetworkPolicy
	selects group
	// rules has an entry, if only an empty one, for each direction in which the policy isolates its pods.
	rules map[direction][]rule
}

func (p policy) isolates(d direction) bool {
	_, listed := p.rules[d]
	return listed
}

func (p policy) String() string { return p.object.Namespace + "/" + p.object.Name }

// A rule allows the connections that match one of its peers and one of its ports.
type rule struct {
	anyPeer bool
	groups  []group
	blocks  []addressRange

	anyPort bool
	numbers []portRange
	names   []portName
}

type portRange struct {
	protocol    v1.Protocol
	first, last uint16
}

// A group is the pods that a selector picks.
type group struct {
	key string // the same for groups that are written alike
	// Either one namespace, or a selector of them.
	namespace  string
	namespaces labels.Selector
	pods       labels.Selector
}

func (g group) has(e endpoint) bool {
	inNamespace := e.namespace == g.namespace || g.namespaces != nil && g.namespaces.Matches(e.namespaceLabels)
	return e.namespace != "" && inNamespace && g.pods.Matches(e.labels)
}

// parse takes a policy as admission has left it: valid, and with its policyTypes and protocols filled in.
func parse(object *networkingv1.NetworkPolicy) (policy, error) {
	spec := &object.Spec
	selects, err := parseGroup(object.Namespace, nil, &spec.PodSelector)
	p := policy{object: object, selects: selects, rules: map[direction][]rule{}}
	add := func(d direction, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		if p.isolates(d) { // the rules of a direction that is not listed count for nothing
			r, ruleErr := parseRule(object.Namespace, peers, ports)
			p.rules[d], err = append(p.rules[d], r), errors.Join(err, ruleErr)
		}
	}
	for _, d := range spec.PolicyTypes {
		p.rules[d] = nil
	}
	for _, r := range spec.Ingress {
		add(ingress, r.From, r.Ports)
	}
	for _, r := range spec.Egress {
		add(egress, r.To, r.Ports)
	}
	if err != nil {
		return policy{}, fmt.Errorf("NetworkPolicy %s: %w", p, err)
	}
	return p, nil
}

func parseRule(namespace string, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) (rule, error) {
	r := rule{anyPeer: len(peers) == 0, anyPort: len(ports) == 0}
	var faults []error
	for _, peer := range peers {
		if peer.IPBlock != nil {
			ranges, err := rangesOf(peer.IPBlock)
			r.blocks, faults = append(r.blocks, ranges...), append(faults, err)
		} else {
			g, err := parseGroup(namespace, peer.NamespaceSelector, peer.PodSelector)
			r.groups, faults = append(r.groups, g), append(faults, err)
		}
	}
	r.blocks = merge(r.blocks)
	for _, port := range ports {
		switch protocol := ptr.Deref(port.Protocol, v1.ProtocolTCP); {
		case port.Port == nil:
			r.numbers = append(r.numbers, portRange{protocol, 0, math.MaxUint16})
		case port.Port.Type == intstr.String:
			r.names = append(r.names, portName{port.Port.StrVal, protocol})
		default:
			r.numbers = append(r.numbers, portRange{protocol, uint16(port.Port.IntVal), uint16(ptr.Deref(port.EndPort, port.Port.IntVal))})
		}
	}
	return r, errors.Join(faults...)
}

// parseGroup takes a missing selector of namespaces for the policy's own, and a missing one of pods for all.
func parseGroup(own string, namespaces, pods *metav1.LabelSelector) (g group, err error) {
	g.pods = labels.Everything()
	if pods != nil {
		if g.pods, err = metav1.LabelSelectorAsSelector(pods); err != nil {
			return group{}, err
		}
	}
	if namespaces == nil {
		g.namespace, g.key = own, fmt.Sprintf("pods {%s} in %s", g.pods, own)
		return g, nil
	}
	if g.namespaces, err = metav1.LabelSelectorAsSelector(namespaces); err != nil {
		return group{}, err
	}
	g.key = fmt.Sprintf("pods {%s} in namespaces {%s}", g.pods, g.namespaces)
	return g, nil
}

// leadsTo says whether an egress rule allows a builtin. All other destinations are judged by the kernel.
func (r rule) leadsTo(b builtin) bool {
	return slices.ContainsFunc(b.standsFor, func(t target) bool { return r.hasPeer(t.endpoint) && r.hasPort(b.protocol, t) })
}

func (r rule) hasPeer(e endpoint) bool {
	return r.anyPeer || slices.ContainsFunc(r.groups, func(g group) bool { return g.has(e) }) ||
		slices.ContainsFunc(r.blocks, func(block addressRange) bool { return slices.ContainsFunc(e.addresses, block.contains) })
}

func (r rule) hasPort(protocol v1.Protocol, t target) bool {
	byNumber := func(p portRange) bool { return p.protocol == protocol && p.first <= t.port && t.port <= p.last }
	byName := func(p portName) bool { return p.protocol == protocol && slices.Contains(t.ports[p], t.port) }
	return r.anyPort || slices.ContainsFunc(r.numbers, byNumber) || slices.ContainsFunc(r.names, byName)
}
