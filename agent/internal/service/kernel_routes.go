package service

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/runtime/ipfamily"
)

const (
	routeProtocol = hostnet.ServiceRouteProtocol
	loopbackIndex = 1
)

// routeAddresses keeps a route to each cluster IP, and none to a range that the Services had before. The host looks for a
// route before the rules see its packet, and an offline host has no default one.
func (m *Manager) routeAddresses(routes []route) error {
	var ranges, named []netlink.Route
	for _, cidr := range m.config.CIDRs {
		own := inFamilyOf(cidr, routes)
		if len(own) > 0 {
			ranges = append(ranges, rangeRoute(cidr))
		}
		// The table that the kernel tries last takes nothing from the host's networks. IPv6 has none.
		for _, address := range namedOutside(cidr, own) {
			if address.Is4() {
				named = append(named, netlink.Route{Dst: netlink.NewIPNet(address.AsSlice())})
			}
		}
	}
	return errors.Join(routeBuiltins(routes), setRoutes(unix.RT_TABLE_MAIN, ranges), setRoutes(unix.RT_TABLE_DEFAULT, named))
}

// rangeRoute leads to loopback. IPv6 takes such a route for "unreachable" unless it is local, so there the whole range is the host's.
func rangeRoute(cidr netip.Prefix) netlink.Route {
	route := netlink.Route{Dst: &net.IPNet{IP: cidr.Masked().Addr().AsSlice(), Mask: net.CIDRMask(cidr.Bits(), cidr.Addr().BitLen())}}
	if cidr.Addr().Is6() {
		route.Type = unix.RTN_LOCAL
	}
	return route
}

// namedOutside are the cluster IPs that manifests name outside the range.
func namedOutside(cidr netip.Prefix, routes []route) (named []netip.Addr) {
	for _, r := range routes {
		if r.internal && !cidr.Contains(r.address) {
			named = append(named, r.address)
		}
	}
	slices.SortFunc(named, netip.Addr.Compare)
	return slices.Compact(named)
}

// setRoutes makes these minilet's only routes in one of the kernel's tables.
func setRoutes(table int, wanted []netlink.Route) error {
	ours, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: table, Protocol: routeProtocol}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
	missing := map[string]netlink.Route{}
	for _, route := range wanted {
		route.Table, route.Protocol, route.LinkIndex = table, routeProtocol, loopbackIndex
		missing[route.Dst.String()] = route
	}
	for _, old := range ours {
		if _, stays := missing[old.Dst.String()]; stays {
			delete(missing, old.Dst.String())
		} else if deleteErr := netlink.RouteDel(&old); !errors.Is(deleteErr, unix.ESRCH) {
			err = errors.Join(err, deleteErr)
		}
	}
	for _, route := range missing {
		if addErr := netlink.RouteAdd(&route); !errors.Is(addErr, unix.EEXIST) {
			err = errors.Join(err, addErr)
		}
	}
	return err
}

// checkRanges refuses a range that holds an address of the host. The rules turn away all that goes there, ssh included.
func checkRanges(cidrs ipfamily.Prefixes) error {
	for _, cidr := range cidrs {
		// Each pod's link has an IPv6 address, and one that comes or goes interrupts the listing.
		addresses, err := netlink.AddrList(nil, socketFamilies[ipfamily.Of(cidr.Addr())])
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return fmt.Errorf("list the host's addresses: %w", err)
		}
		for _, address := range addresses {
			if own := addressOf(address.IP); cidr.Contains(own) {
				return fmt.Errorf("the service-cidr %s holds this host's address %s; choose a range that the host's networks do not use", cidr, own)
			}
		}
	}
	return nil
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
