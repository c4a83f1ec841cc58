package node

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// ServiceCIDRAnnotation shows the range of the directory's Services on the Node, as spec.podCIDR does the pods'.
const ServiceCIDRAnnotation = "minilet.dev/service-cidr"

// addresses is the node's own address, the host that it was chosen on, and its ranges. One goroutine replaces it.
type addresses struct {
	own  netip.Addr
	ips  []string // own, as statuses have it
	host hostnet.Host

	pods, services netip.Prefix
}

// IP is the node's address.
func (n *Node) IP() netip.Addr { return n.addresses.Load().own }

// Addresses are the node's, the primary first.
func (n *Node) Addresses() ipfamily.Addrs { return ipfamily.Addrs{n.IP()} }

// IPs are the node's addresses. The caller must not change them.
func (n *Node) IPs() []string { return n.addresses.Load().ips }

// Superseded reports whether an address that the node once had no longer leads to it, and it has a real one now.
func (n *Node) Superseded(ip netip.Addr) bool {
	now := n.addresses.Load()
	return ip != now.own && !now.own.IsLoopback() && (ip.IsLoopback() || !now.host.Holds(ip))
}

// SetHost gives the node its address on this network, and reports whether that has changed or the host has lost another.
func (n *Node) SetHost(host hostnet.Host) (changed bool) {
	last := cmp.Or(n.addresses.Load(), new(addresses))
	own := cmp.Or(n.config.IP, host.NodeAddress(last.own))
	n.addresses.Store(&addresses{own, []string{own.String()}, host, last.pods, last.services})
	if own == last.own {
		return slices.ContainsFunc(last.host.Addresses, func(a hostnet.Address) bool { return !host.Holds(a.Addr()) })
	}
	if last.own.IsValid() {
		n.config.Log.Info("The node's address has changed", "address", own)
	}
	n.update(func() {
		n.status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: own.String()}, {Type: v1.NodeHostName, Address: n.config.Name}}
	})
	return true
}

// SetRanges shows the ranges on the Node. pods is not valid where they get their addresses elsewhere.
func (n *Node) SetRanges(pods, services netip.Prefix) {
	if next := *n.addresses.Load(); next.pods != pods || next.services != services {
		next.pods, next.services = pods, services
		n.update(func() { n.addresses.Store(&next) })
	}
}

func (n *Node) showRanges(node *v1.Node) {
	now := cmp.Or(n.addresses.Load(), new(addresses))
	if now.pods.IsValid() {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = now.pods.String(), []string{now.pods.String()}
	}
	if now.services.IsValid() {
		node.Annotations = maps.Clone(node.Annotations)
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, ServiceCIDRAnnotation, now.services.String())
	}
}

// PodCIDRChanged is the eviction of a pod whose address the bridge no longer serves.
func PodCIDRChanged(cidr netip.Prefix) Eviction {
	return Eviction{Reason: "PodCIDRChanged", Message: fmt.Sprintf("The node's pods now have the range %s.", cidr)}
}
