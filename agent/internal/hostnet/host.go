// Package hostnet reads the host's addresses and routes, follows their changes, and answers what the agent asks of them:
// which address is the node's, how large a packet may be, and which networks are in use. It changes nothing.
package hostnet

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/ipfamily"
)

const (
	ethernetMTU = 1500
	noGateway   = math.MaxInt
)

// Host is the host's network at one moment, apart from what minilet has added to it.
type Host struct {
	Addresses []Address // in the kernel's order
	Routes    []Route
	// The MTU of the route to the outside, or zero if there is none.
	OutboundMTU4, OutboundMTU6 int
	// NoIPv6 says that the kernel lacks IPv6, or that it is turned off even on loopback.
	NoIPv6 bool

	// What minilet has added, if it has.
	Bridge        ipfamily.Prefixes // the addresses of the pods' bridge
	ServiceRanges ipfamily.Prefixes // the routes to the Services
	Announced     []Address         // those of LoadBalancers that are on a link
}

// Address is an address of the host, with the length of its subnet.
type Address struct {
	netip.Prefix
	Link Link
	// Secondary is true of a further address in one IPv4 subnet, and of an IPv6 one that is temporary or not usable.
	Secondary bool
}

// Link is a network interface.
type Link struct {
	Name        string
	Kind        LinkKind
	MTU         int
	Up, Carrier bool
}

// LinkKind says how likely a link is to lead to the LAN, the likeliest first.
type LinkKind int

// The kinds of links.
const (
	Physical LinkKind = iota // or built on a physical one, as a VLAN is
	Virtual
	Tunnel
	Guests // of containers or virtual machines
)

// Route is a route of any table.
type Route struct {
	To      netip.Prefix
	Gateway netip.Addr
	Link    string
	Metric  int
	Main    bool // it is in the main table
}

// Holds reports whether an address is the host's.
func (h Host) Holds(ip netip.Addr) bool {
	return slices.ContainsFunc(h.Addresses, func(a Address) bool { return a.Addr() == ip })
}

// Speaks reports whether the host can have addresses of a family.
func (h Host) Speaks(family v1.IPFamily) bool { return family != v1.IPv6Protocol || !h.NoIPv6 }

// NodeAddresses are those that are set, and then the host's best in each other family that the node uses. A node that
// uses only IPv4 has one address, and so has one whose host has none of its families.
func (h Host) NodeAddresses(set ipfamily.Addrs, families []v1.IPFamily, current ipfamily.Addrs) ipfamily.Addrs {
	all, usesIPv6 := slices.Clone(set), slices.Contains(families, v1.IPv6Protocol)
	for _, family := range families {
		best := h.only(family).bestAddress(current.Of(family))
		if usesIPv6 && best.IsValid() && !all.Of(family).IsValid() {
			all = append(all, best)
		}
	}
	if len(all) > 0 {
		return all
	}
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if slices.Index(families, v1.IPv6Protocol) == 0 {
		loopback = netip.IPv6Loopback()
	}
	return ipfamily.Addrs{cmp.Or(h.bestAddress(current.Primary()), loopback)}
}

func (h Host) only(family v1.IPFamily) Host {
	h.Addresses = slices.DeleteFunc(slices.Clone(h.Addresses), func(a Address) bool { return ipfamily.Of(a.Addr()) != family })
	return h
}

// bestAddress is the address on the default route or, where the LAN has no gateway, that on the LAN. Among equals it stays
// current. A host with no network has none.
func (h Host) bestAddress(current netip.Addr) netip.Addr {
	candidates := slices.DeleteFunc(slices.Clone(h.Addresses), func(a Address) bool {
		usable := a.Addr().IsGlobalUnicast() || a.Addr().Is4() && a.Addr().IsLinkLocalUnicast()
		return !usable || !a.Link.Up || a.Link.Kind == Guests && h.gatewayMetric(a) == noGateway
	})
	if len(candidates) == 0 {
		return netip.Addr{}
	}
	return slices.MinFunc(candidates, func(a, b Address) int {
		prefer := func(good func(Address) bool) int { return compareBool(good(b), good(a)) }
		return cmp.Or(
			prefer(func(a Address) bool { return a.Addr().IsGlobalUnicast() }),
			prefer(func(a Address) bool { return a.Link.Kind != Tunnel || h.gatewayMetric(a) != noGateway }),
			prefer(func(a Address) bool { return a.Addr().Is4() }),
			cmp.Compare(h.gatewayMetric(a), h.gatewayMetric(b)),
			cmp.Compare(a.Link.Kind, b.Link.Kind),
			prefer(func(a Address) bool { return a.Link.Carrier }),
			prefer(func(a Address) bool { return !a.Secondary }),
			prefer(func(a Address) bool { return a.Addr() == current }),
		)
	}).Addr()
}

// gatewayMetric is that of the best default route through an address's link, or noGateway.
func (h Host) gatewayMetric(a Address) int {
	best := noGateway
	for _, r := range h.Routes {
		if r.Main && r.To.Bits() == 0 && r.Link == a.Link.Name && r.To.Addr().Is4() == a.Addr().Is4() {
			best = min(best, r.Metric)
		}
	}
	return best
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}

// PodMTU is Ethernet's, or less where the way out is narrower in one of the pods' families, as through a tunnel or in
// some clouds. With no way out it goes by the link that has the node's address.
func (h Host) PodMTU(families []v1.IPFamily, node netip.Addr) int {
	var mtu int
	for family, outbound := range map[v1.IPFamily]int{v1.IPv4Protocol: h.OutboundMTU4, v1.IPv6Protocol: h.OutboundMTU6} {
		if outbound > 0 && slices.Contains(families, family) {
			mtu = min(cmp.Or(mtu, outbound), outbound)
		}
	}
	if i := slices.IndexFunc(h.Addresses, func(a Address) bool { return a.Addr() == node }); i >= 0 && mtu == 0 {
		mtu = h.Addresses[i].Link.MTU
	}
	return min(cmp.Or(mtu, ethernetMTU), ethernetMTU)
}
