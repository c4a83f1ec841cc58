//go:build privileged

package netpolicy

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// model is the rules as Kubernetes' API reference words them. It reads policies as their authors wrote them, and shares
// no code with the package, not even the matching of labels.
type model struct {
	policies   []*networkingv1.NetworkPolicy
	namespaces []*v1.Namespace
}

// A party is one end of a connection.
type party struct {
	address netip.Addr
	pod     *v1.Pod // nil for any other
}

type connection struct {
	from, to party
	protocol v1.Protocol
	port     int32
}

func (m model) allows(c connection) bool { return m.letsOut(c) && m.letsIn(c) }

func (m model) letsIn(c connection) bool {
	isolated := false
	for _, p := range m.selecting(c.to.pod) {
		if len(p.Spec.PolicyTypes) > 0 && !slices.Contains(p.Spec.PolicyTypes, "Ingress") {
			continue
		}
		isolated = true
		for _, r := range p.Spec.Ingress {
			if m.isAmong(c.from, r.From, p.Namespace) && hasPort(c, r.Ports) {
				return true
			}
		}
	}
	return !isolated
}

func (m model) letsOut(c connection) bool {
	isolated := false
	for _, p := range m.selecting(c.from.pod) {
		if byDefault := len(p.Spec.PolicyTypes) == 0 && len(p.Spec.Egress) > 0; !byDefault && !slices.Contains(p.Spec.PolicyTypes, "Egress") {
			continue
		}
		isolated = true
		for _, r := range p.Spec.Egress {
			if m.isAmong(c.to, r.To, p.Namespace) && hasPort(c, r.Ports) {
				return true
			}
		}
	}
	return !isolated
}

func (m model) selecting(pod *v1.Pod) (found []*networkingv1.NetworkPolicy) {
	for _, p := range m.policies {
		if pod != nil && pod.Namespace == p.Namespace && selects(&p.Spec.PodSelector, pod.Labels) {
			found = append(found, p)
		}
	}
	return found
}

func (m model) isAmong(who party, peers []networkingv1.NetworkPolicyPeer, ownNamespace string) bool {
	holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(who.address) }
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		switch {
		case peer.IPBlock != nil:
			return holds(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, holds)
		case who.pod == nil || peer.PodSelector != nil && !selects(peer.PodSelector, who.pod.Labels):
			return false
		case peer.NamespaceSelector == nil:
			return who.pod.Namespace == ownNamespace
		default:
			return selects(peer.NamespaceSelector, m.labelsOf(who.pod.Namespace))
		}
	})
}

func (m model) labelsOf(namespace string) map[string]string {
	all := map[string]string{"kubernetes.io/metadata.name": namespace}
	for _, declared := range m.namespaces {
		for key, value := range declared.Labels {
			if declared.Name == namespace {
				all[key] = value
			}
		}
	}
	return all
}

func selects(selector *metav1.LabelSelector, labels map[string]string) bool {
	for key, value := range selector.MatchLabels {
		if labels[key] != value {
			return false
		}
	}
	for _, e := range selector.MatchExpressions {
		value, exists := labels[e.Key]
		in := exists && slices.Contains(e.Values, value)
		if !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": exists, "DoesNotExist": !exists}[e.Operator] {
			return false
		}
	}
	return true
}

func hasPort(c connection, ports []networkingv1.NetworkPolicyPort) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		switch {
		case p.Protocol == nil && c.protocol != "TCP", p.Protocol != nil && *p.Protocol != c.protocol:
			return false
		case p.Port == nil:
			return true
		case p.Port.StrVal != "":
			return c.to.pod != nil && slices.ContainsFunc(c.to.pod.Spec.Containers, func(container v1.Container) bool {
				return slices.Contains(container.Ports, v1.ContainerPort{Name: p.Port.StrVal, ContainerPort: c.port, Protocol: c.protocol})
			})
		case p.EndPort != nil:
			return p.Port.IntVal <= c.port && c.port <= *p.EndPort
		default:
			return p.Port.IntVal == c.port
		}
	})
}
