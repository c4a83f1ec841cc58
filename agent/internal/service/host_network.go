package service

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/ipfamily"
)

// HostChanged takes the Services' ranges, and the addresses of the pods' bridge if it has any, after a change of the host's network.
func (m *Manager) HostChanged(cidrs ipfamily.Prefixes, bridge ipfamily.Addrs) {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	if !slices.Equal(cidrs, m.config.CIDRs) || checkRange(cidrs.Primary()) != nil {
		m.config.CIDRs, m.written = cidrs, false
		m.admission.cidrs.Store(&cidrs)
	}
	m.bridge = bridge
	m.wake()
}

// reachLoopbackAt gives the hostNetwork pods of a host with no network an address that other pods can reach too.
func reachLoopbackAt(bridge ipfamily.Addrs, views []view) {
	for _, v := range views {
		for i, e := range v.endpoints {
			if gateway := bridge.Of(ipfamily.Of(e.address)); e.address.IsLoopback() && gateway.IsValid() {
				v.endpoints[i].address = gateway
			}
		}
	}
}

// routeNamedAddresses does for the cluster IPs that manifests name outside the range what routeRange does for the rest. Their
// routes are in the table that the kernel tries last, so they take nothing from the host's networks.
func routeNamedAddresses(routes []route, cidr netip.Prefix) error {
	missing := map[netip.Addr]bool{}
	for _, r := range routes {
		if r.internal && !cidr.Contains(r.address) {
			missing[r.address] = true
		}
	}
	last := netlink.Route{LinkIndex: loopbackIndex, Protocol: routeProtocol, Table: unix.RT_TABLE_DEFAULT}
	ours, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &last, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
	faults := []error{err}
	for _, old := range ours {
		if address := destinationOf(old); missing[address] {
			delete(missing, address)
		} else {
			faults = append(faults, netlink.RouteDel(&old))
		}
	}
	for address := range missing {
		last.Dst = &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(32, 32)}
		faults = append(faults, netlink.RouteReplace(&last))
	}
	return errors.Join(faults...)
}
