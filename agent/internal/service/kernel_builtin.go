package service

import (
	"cmp"
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// The local route of a builtin has its port for a metric, by which the next agent tells whose address it is.

func localRoute() *netlink.Route {
	return &netlink.Route{LinkIndex: loopbackIndex, Protocol: routeProtocol, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}
}

func localRoutes() ([]netlink.Route, error) {
	return netlink.RouteListFiltered(netlink.FAMILY_ALL, localRoute(), netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
}

func destinationOf(r netlink.Route) netip.Addr { return addressOf(r.Dst.IP) }

// portOf takes a route with no metric for the API's, as earlier releases wrote it.
func portOf(local netlink.Route) uint16 { return uint16(cmp.Or(local.Priority, kinds.APIServicePort)) }

// localAddressOf is the address that the kernel has for the builtin with this port, if any.
func localAddressOf(port uint16) netip.Addr {
	routes, _ := localRoutes() // without them the Service gets its usual address
	for _, local := range routes {
		if portOf(local) == port {
			return destinationOf(local)
		}
	}
	return netip.Addr{}
}

// routeBuiltins makes the addresses of the builtins among the routes local, and no others.
func routeBuiltins(routes []route) error {
	missing := map[netip.AddrPort]bool{}
	for _, r := range routes {
		if r.builtin {
			missing[netip.AddrPortFrom(r.address, r.port)] = true
		}
	}
	ours, err := localRoutes()
	faults := []error{err}
	for _, old := range ours {
		if at := netip.AddrPortFrom(destinationOf(old), portOf(old)); missing[at] {
			delete(missing, at)
		} else {
			faults = append(faults, netlink.RouteDel(&old))
		}
	}
	for at := range missing {
		wanted, bits := localRoute(), at.Addr().BitLen()
		wanted.Dst, wanted.Priority = &net.IPNet{IP: at.Addr().AsSlice(), Mask: net.CIDRMask(bits, bits)}, int(at.Port())
		faults = append(faults, netlink.RouteReplace(wanted))
	}
	return errors.Join(faults...)
}
