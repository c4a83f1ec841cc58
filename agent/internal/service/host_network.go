package service

import (
	"errors"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// HostChanged takes the Services' range, and the address of the pods' bridge if it has one, after a change of the host's network.
func (m *Manager) HostChanged(cidr netip.Prefix, bridge netip.Addr) {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	if cidr != m.config.CIDR || checkRange(cidr) != nil {
		m.config.CIDR, m.written = cidr, false
		m.admission.cidr.Store(&cidr)
	}
	m.bridge = bridge
	m.wake()
}

// reachLoopbackAt gives the hostNetwork pods of a host with no network an address that other pods can reach too.
func reachLoopbackAt(bridge netip.Addr, views []view) {
	for _, v := range views {
		for i, e := range v.endpoints {
			if e.address.IsLoopback() && bridge.Is4() {
				v.endpoints[i].address = bridge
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
