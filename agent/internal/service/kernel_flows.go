package service

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/ipfamily"
)

var socketFamilies = map[v1.IPFamily]int{v1.IPv4Protocol: unix.AF_INET, v1.IPv6Protocol: unix.AF_INET6}

// forgetStaleFlows has the kernel decide anew about the UDP flows that the routes would now treat differently. Such a flow
// has no end that would send its client elsewhere. known says that the previous routes were in force all along.
func forgetStaleFlows(previous, current []route, known bool) (err error) {
	last := map[frontend]route{}
	for _, r := range previous {
		if r.protocol == v1.ProtocolUDP {
			last[r.frontend] = r
		}
	}
	changed := staleFlows{}
	for _, r := range current {
		if r.protocol == v1.ProtocolUDP && (!known || !r.equal(last[r.frontend])) {
			changed[r.frontend] = r
		}
		delete(last, r.frontend)
	}
	for gone := range last {
		changed[gone] = route{}
	}
	// The search reads every connection that the host tracks.
	families := map[v1.IPFamily]bool{}
	for f := range changed {
		families[f.family()] = true
	}
	for family := range families {
		_, searchErr := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(socketFamilies[family]), changed)
		err = errors.Join(err, searchErr)
	}
	return err
}

// staleFlows matches the flows that go to one of its frontends, but to none of its backends or from none of its clients.
type staleFlows map[frontend]route

func (routes staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	sentTo := addressOf(flow.Forward.DstIP)
	r, ours := routes[frontend{sentTo, flow.Forward.DstPort, v1.ProtocolUDP}]
	if !ours {
		r, ours = routes[frontend{anyAddress(ipfamily.Of(sentTo)), flow.Forward.DstPort, v1.ProtocolUDP}]
	}
	answerer := netip.AddrPortFrom(addressOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
	served := r.clients.include(addressOf(flow.Forward.SrcIP)) && slices.ContainsFunc(r.backends, func(b backend) bool { return b.address == answerer })
	return ours && flow.Forward.Protocol == unix.IPPROTO_UDP && !served
}
