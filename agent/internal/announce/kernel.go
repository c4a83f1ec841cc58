package announce

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

// A local route is enough for the kernel to answer ARP. The address is then on no interface, so nothing sends from it, and
// no network manager removes it. Neighbour discovery does need it on the link, where it is deprecated from the start, which
// keeps it from being a source too. Its route is then the mark that it is minilet's.

func localRoute(address netip.Addr) *netlink.Route {
	const loopbackIndex = 1
	return &netlink.Route{
		Dst: netlink.NewIPNet(net.IP(address.AsSlice())), LinkIndex: loopbackIndex, Protocol: hostnet.AnnouncedRouteProtocol,
		Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
	}
}

func takenAddresses() (taken []netip.Addr, err error) {
	ours := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Protocol: hostnet.AnnouncedRouteProtocol}
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, ours, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return nil, fmt.Errorf("list the LoadBalancers' addresses: %w", err)
	}
	for _, route := range routes {
		address, _ := netip.AddrFromSlice(route.Dst.IP)
		taken = append(taken, address.Unmap())
	}
	return taken, nil
}

// add says whether the host did not answer for the address before.
func add(linkName string, address netip.Addr) (isNew bool, err error) {
	route := localRoute(address)
	err = netlink.RouteAdd(route)
	if address.Is6() && (err == nil || errors.Is(err, unix.EEXIST)) {
		var link netlink.Link
		if link, err = netlink.LinkByName(linkName); err == nil {
			const forever = min(math.MaxUint32, math.MaxInt)
			err = netlink.AddrAdd(link, &netlink.Addr{IPNet: route.Dst, Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE, ValidLft: forever})
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return false, nil
	}
	return err == nil, err
}

// remove takes the mark away last.
func remove(address netip.Addr) error {
	route := localRoute(address)
	if address.Is6() {
		all, err := netlink.AddrList(nil, netlink.FAMILY_V6)
		if err != nil {
			return err
		}
		for _, held := range all {
			if held.IPNet.String() != route.Dst.String() {
				continue
			}
			if err := netlink.AddrDel(nil, &netlink.Addr{IPNet: route.Dst, LinkIndex: held.LinkIndex}); err != nil {
				return err
			}
		}
	}
	if err := netlink.RouteDel(route); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// checkAnswersARP fails where the kernel answers only for the addresses of interfaces.
func checkAnswersARP(link string) error {
	for _, scope := range []string{"all", link} {
		value, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + scope + "/arp_ignore") // a link that has gone fails the probe
		if setting := strings.TrimSpace(string(value)); setting != "" && setting != "0" {
			return fmt.Errorf("the host would not answer for it, since net.ipv4.conf.%s.arp_ignore is %s and not 0", scope, setting)
		}
	}
	return nil
}
