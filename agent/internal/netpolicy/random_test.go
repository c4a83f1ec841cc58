//go:build privileged

package netpolicy

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/store"
)

var seeds = flag.Uint64("seeds", 25, "how many random nodes to compare with the model")

// Each seed draws policies and pods, and then changes one thing at a time. After each step every host sends to every other,
// directly and through a Service, in both families, with three protocols and to several ports.
func TestRandomPoliciesPassWhatTheModelAllows(t *testing.T) {
	w := world{lab: newLab(t, 5)}
	w.expect(w.probes()...) // with no policy, everything arrives
	var denied, all int
	for seed := range *seeds {
		w.dice = dice{rand.New(rand.NewPCG(seed, 0))}
		w.redeclare(w.dice.policies(), w.dice.namespaces())
		for _, h := range w.pods {
			must(t, w.start(h, w.dice.pod()))
		}
		for step := range 4 {
			probes := w.probes()
			all, denied = all+len(probes), denied+len(slices.DeleteFunc(slices.Clone(probes), func(p probe) bool { return p.allowed }))
			w.compare(fmt.Sprintf("seed %d, step %d", seed, step), probes)
			w.change()
		}
	}
	if t.Logf("%d of %d packets were denied", denied, all); denied < all/10 || denied > all*9/10 {
		t.Error("the policies are too alike to show much")
	}
}

type world struct {
	*lab
	model model
	dice  dice
}

func (w *world) compare(when string, probes []probe) {
	defer func() {
		if w.t.Failed() {
			text, _ := yaml.Marshal([2]any{w.model.policies, w.model.namespaces})
			w.t.Logf("%s:\n%s", when, text)
		}
	}()
	must(w.t, netlink.ConntrackTableFlush(netlink.ConntrackTable))
	w.expect(probes...)
}

func (w *world) redeclare(policies []*networkingv1.NetworkPolicy, namespaces []*v1.Namespace) {
	w.model = model{policies, namespaces}
	var objects []store.Object
	for _, p := range policies {
		objects = append(objects, p)
	}
	for _, namespace := range namespaces {
		objects = append(objects, namespace)
	}
	w.declare(objects...)
}

func (w *world) change() {
	switch h := pick(w.dice, w.pods...); w.dice.IntN(5) {
	case 0: // a new pod gets no sync but that of its admission
		must(w.t, w.start(h, w.dice.pod()))
		return
	case 1:
		h.pod = h.pod.DeepCopy()
		h.pod.Labels = w.dice.labels()
		w.store.Pods.Put(h.pod)
	case 2:
		w.redeclare(w.model.policies, w.dice.namespaces())
	case 3:
		w.redeclare(w.dice.policies(), w.model.namespaces)
	case 4:
		w.restart()
	}
	must(w.t, w.syncAndReport())
}

var (
	protocols   = []v1.Protocol{v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP}
	probedPorts = []int32{79, 80, 81, 443}
	coreDNS     = &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Labels: map[string]string{"k8s-app": "kube-dns"}},
		Spec: v1.PodSpec{Containers: []v1.Container{{Ports: []v1.ContainerPort{
			{Name: "dns", ContainerPort: 53, Protocol: v1.ProtocolUDP}, {Name: "dns-tcp", ContainerPort: 53, Protocol: v1.ProtocolTCP},
		}}}},
	}
)

func (w *world) probes() (all []probe) {
	for version := range nodeIPs {
		for _, from := range w.hosts() {
			// Two connections that are the same once translated must differ in their source port.
			add := func(to *host, at netip.Addr, c connection, allowed bool) {
				source := netip.AddrPortFrom(c.from.address, uint16(20000+len(all)))
				all = append(all, probe{from: from, to: to, protocol: c.protocol, source: source, target: netip.AddrPortFrom(at, uint16(c.port)), allowed: allowed})
			}
			sender := party{from.addresses[version], from.pod}
			for _, to := range w.hosts() {
				for _, c := range connections(sender, party{to.addresses[version], to.pod}) {
					allowed := from == w.node || from == to || w.model.allows(c)
					if from != to && (from.pod != nil || to.pod != nil) {
						add(to, c.to.address, c, allowed)
					}
					if to.pod != nil && from != w.node && c.port == 80 {
						add(to, to.service[version], c, allowed)
					}
				}
			}
			if from.pod == nil {
				continue
			}
			for _, protocol := range protocols[:2] {
				lookup := connection{sender, party{dnsIP[version], coreDNS}, protocol, 53}
				add(w.node, dnsIP[version], lookup, w.letsOutToAny(lookup, dnsIP))
			}
			request := connection{from: sender, protocol: v1.ProtocolTCP, port: 443}
			add(w.node, apiIP[version], request, w.letsOutToAny(request, apiIP) || w.letsOutToAny(connection{from: sender, protocol: v1.ProtocolTCP, port: 6443}, nodeIPs))
		}
	}
	return all
}

// letsOutToAny is for the built-in Services, which a block opens in both families if it has an address of theirs in one.
func (w *world) letsOutToAny(c connection, addresses [2]netip.Addr) bool {
	return slices.ContainsFunc(addresses[:], func(address netip.Addr) bool { c.to.address = address; return w.model.letsOut(c) })
}

func connections(from, to party) (all []connection) {
	for _, protocol := range protocols {
		for _, port := range probedPorts {
			all = append(all, connection{from, to, protocol, port})
		}
	}
	return all
}

// dice draw from few values, so that selectors and ports often match, and often just do not.
type dice struct{ *rand.Rand }

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

func upTo[T any](d dice, most int, draw func() T) (values []T) {
	for range d.IntN(most + 1) {
		values = append(values, draw())
	}
	return values
}

func (d dice) namespace() string { return pick(d, "shop", "shop", "blog") }

func (d dice) labels() map[string]string {
	all := map[string]string{}
	for range d.IntN(3) {
		all[pick(d, "app", "tier")] = pick(d, "a", "b")
	}
	return all
}

// namespaces leaves some undeclared.
func (d dice) namespaces() (all []*v1.Namespace) {
	for _, name := range []string{"shop", "blog", "kube-system"} {
		if d.IntN(3) > 0 {
			all = append(all, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: d.labels()}})
		}
	}
	return all
}

func (d dice) pod() *v1.Pod {
	port := func() v1.ContainerPort {
		return v1.ContainerPort{Name: pick(d, "web", "dns"), ContainerPort: pick(d, probedPorts...), Protocol: pick(d, protocols...)}
	}
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.namespace(), Labels: d.labels()},
		Spec:       v1.PodSpec{Containers: []v1.Container{{Ports: upTo(d, 3, port)}, {Ports: upTo(d, 3, port)}}},
	}
}

func (d dice) policies() (all []*networkingv1.NetworkPolicy) {
	for i := range d.IntN(6) {
		all = append(all, &networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: d.namespace(), Name: fmt.Sprint("policy-", i)},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: *d.selector("k8s-app", "kube-dns"),
				PolicyTypes: pick(d, nil, nil, []direction{"Ingress"}, []direction{"Egress"}, []direction{"Egress", "Ingress"}),
				Ingress: upTo(d, 3, func() networkingv1.NetworkPolicyIngressRule {
					return networkingv1.NetworkPolicyIngressRule{From: upTo(d, 3, d.peer), Ports: upTo(d, 2, d.port)}
				}),
				Egress: upTo(d, 3, func() networkingv1.NetworkPolicyEgressRule {
					return networkingv1.NetworkPolicyEgressRule{To: upTo(d, 3, d.peer), Ports: upTo(d, 2, d.port)}
				}),
			},
		})
	}
	return all
}

// selector sometimes asks for a given label.
func (d dice) selector(key string, values ...string) *metav1.LabelSelector {
	e := metav1.LabelSelectorRequirement{Key: pick(d, "app", "tier"), Operator: pick[metav1.LabelSelectorOperator](d, "In", "NotIn", "Exists", "DoesNotExist")}
	if e.Operator == "In" || e.Operator == "NotIn" {
		e.Values = pick(d, []string{"a"}, []string{"b"}, []string{"a", "b"})
	}
	expressions := []metav1.LabelSelectorRequirement{e}
	return pick(d, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: d.labels()}, &metav1.LabelSelector{MatchExpressions: expressions},
		&metav1.LabelSelector{MatchLabels: d.labels(), MatchExpressions: expressions}, &metav1.LabelSelector{MatchLabels: map[string]string{key: pick(d, values...)}})
}

func (d dice) peer() networkingv1.NetworkPolicyPeer {
	pods, namespaces := d.selector("k8s-app", "kube-dns"), d.selector(v1.LabelMetadataName, "shop", "blog", "kube-system")
	return pick(d, []networkingv1.NetworkPolicyPeer{
		{PodSelector: pods}, {NamespaceSelector: namespaces}, {PodSelector: pods, NamespaceSelector: namespaces}, {IPBlock: d.block()}, {IPBlock: d.block()},
	}...)
}

func (d dice) block() *networkingv1.IPBlock {
	ranges := pick(d,
		[]string{"0.0.0.0/0", "10.0.0.0/8", "10.86.0.0/16", "10.87.0.0/30", "10.87.0.4/31", "10.87.0.5/32", "128.0.0.0/1", "198.51.100.7/24", "198.51.100.128/25", "240.0.0.0/4"},
		[]string{"::/0", "fd00::/8", "fd00:86::/64", "fd00:87::/126", "fd00:87::4/127", "fd00:87::5/128", "2001:db8::/64", "2001:db8::200/120", "ff00::/8"})
	block := &networkingv1.IPBlock{CIDR: pick(d, ranges[0], pick(d, ranges...), pick(d, ranges...))}
	whole := netip.MustParsePrefix(block.CIDR)
	for _, text := range ranges {
		if part := netip.MustParsePrefix(text); part.Bits() > whole.Bits() && whole.Contains(part.Addr()) && d.IntN(3) == 0 {
			block.Except = append(block.Except, text)
		}
	}
	return block
}

func (d dice) port() networkingv1.NetworkPolicyPort {
	number := pick[int32](d, 53, 79, 80, 81, 443, 6443, dnsListener, apiListener)
	port := pick(d, []networkingv1.NetworkPolicyPort{
		{}, {Port: new(intstr.FromString(pick(d, "web", "dns", "dns-tcp")))}, {Port: new(intstr.FromInt32(number))},
		{Port: new(intstr.FromInt32(number)), EndPort: new(number + pick[int32](d, 0, 1, 400))},
	}...)
	port.Protocol = pick(d, nil, new(pick(d, protocols...)), new(pick(d, protocols...)))
	return port
}
