// Package hostnet reads the host's addresses and routes, follows their changes, and answers what the agent asks of them:
// which address is the node's, how large a packet may be, and which networks are in use. It changes nothing.
package hostnet

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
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

	// What minilet has added, if it has.
	Bridge       netip.Prefix // the address of the pods' bridge
	ServiceRange netip.Prefix // the route to the Services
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

// NodeAddress is the address on the default route or, where the LAN has no gateway, that on the LAN. Among equals it stays
// current. A host with no network has only loopback.
func (h Host) NodeAddress(current netip.Addr) netip.Addr {
	candidates := slices.DeleteFunc(slices.Clone(h.Addresses), func(a Address) bool {
		usable := a.Addr().IsGlobalUnicast() || a.Addr().Is4() && a.Addr().IsLinkLocalUnicast()
		return !usable || !a.Link.Up || a.Link.Kind == Guests && h.gatewayMetric(a) == noGateway
	})
	if len(candidates) == 0 {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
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

// PodMTU is Ethernet's, or less where the way out is narrower, as through a tunnel or in some clouds. With no way out it
// goes by the link that has the node's address.
func (h Host) PodMTU(ipv6 bool, node netip.Addr) int {
	mtu := h.OutboundMTU4
	if ipv6 {
		mtu = h.OutboundMTU6
	}
	if i := slices.IndexFunc(h.Addresses, func(a Address) bool { return a.Addr() == node }); i >= 0 && mtu == 0 {
		mtu = h.Addresses[i].Link.MTU
	}
	return min(cmp.Or(mtu, ethernetMTU), ethernetMTU)
}
