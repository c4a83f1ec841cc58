package service

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

const (
	routeProtocol = hostnet.ServiceRouteProtocol
	loopbackIndex = 1
)

// routeRange keeps a route to the Services' range while there are any, and none to a range that they had before. The host
// looks for a route before the rules see its packet, and an offline host has no default one.
func routeRange(cidr netip.Prefix, wanted bool) error {
	route := &netlink.Route{
		LinkIndex: loopbackIndex, Protocol: routeProtocol,
		Dst: &net.IPNet{IP: cidr.Masked().Addr().AsSlice(), Mask: net.CIDRMask(cidr.Bits(), 32)},
	}
	ours, err := netlink.RouteListFiltered(netlink.FAMILY_V4, route, netlink.RT_FILTER_OIF|netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return err
	}
	for _, old := range ours {
		if wanted && old.Dst.String() == route.Dst.String() {
			continue
		}
		if err := netlink.RouteDel(&old); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	if wanted {
		if err := netlink.RouteAdd(route); !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return nil
}

// checkRange refuses a range that holds an address of the host. The rules turn away all that goes there, ssh included.
func checkRange(cidr netip.Prefix) error {
	// Each pod's link has an IPv6 address, which is not asked for; and one that comes or goes interrupts the listing.
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list the host's addresses: %w", err)
	}
	for _, address := range addresses {
		if own, _ := netip.AddrFromSlice(address.IP.To4()); cidr.Contains(own) {
			return fmt.Errorf("the service-cidr %s holds this host's address %s; choose a range that the host's networks do not use", cidr, own)
		}
	}
	return nil
}

func udpOf(routes []route) []route {
	return slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return r.protocol != v1.ProtocolUDP })
}

// forgetStaleFlows has the kernel decide anew about the flows of UDP routes that do not lead to a backend. Such a flow
// has no end that would send its client elsewhere.
func forgetStaleFlows(previous, current []route) error {
	udp := staleFlows{}
	for _, r := range previous {
		udp[r.frontend] = nil
	}
	for _, r := range current {
		udp[r.frontend] = r.backends
	}
	if len(udp) == 0 {
		return nil
	}
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, udp)
	return err
}

// staleFlows matches the flows that go to one of its frontends, but to none of that frontend's backends.
type staleFlows map[frontend][]backend

func (frontends staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	sentTo, _ := netip.AddrFromSlice(flow.Forward.DstIP.To4())
	answerer, _ := netip.AddrFromSlice(flow.Reverse.SrcIP.To4())
	backends, ours := frontends[frontend{sentTo, flow.Forward.DstPort, v1.ProtocolUDP}]
	if !ours {
		backends, ours = frontends[frontend{port: flow.Forward.DstPort, protocol: v1.ProtocolUDP}]
	}
	answers := func(b backend) bool { return b.address == netip.AddrPortFrom(answerer, flow.Reverse.SrcPort) }
	return ours && flow.Forward.Protocol == unix.IPPROTO_UDP && !slices.ContainsFunc(backends, answers)
}
