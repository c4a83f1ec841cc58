package hostnet

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/ipfamily"
)

const (
	podBridge = "minilet0"
	// ServiceRouteProtocol marks the route to the Services as minilet's. No routing daemon has this number.
	ServiceRouteProtocol = 87
)

// The names that runtimes give to the host's end of a container's link, and to their own bridges and tunnels.
var (
	containerPort = regexp.MustCompile(`^(veth|cali|lxc)[0-9a-f]{7,}$`)
	guestNetwork  = regexp.MustCompile(`^(docker|podman|nerdctl|cni|virbr|lx[cd]br|incusbr|vboxnet|vmnet|flannel|cilium|kube-|br-[0-9a-f]{12}$)`)
)

// Read asks the kernel. It needs no privileges.
func Read() (Host, error) {
	const attempts = 100 // a link that comes or goes interrupts a listing
	for attempt := 1; ; attempt++ {
		switch host, err := read(); {
		case err == nil:
			return host, nil
		case !errors.Is(err, netlink.ErrDumpInterrupted) || attempt == attempts:
			return Host{}, fmt.Errorf("read the host's addresses and routes: %w", err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func read() (Host, error) {
	listed, linkErr := netlink.LinkList()
	addresses, addressErr := netlink.AddrList(nil, netlink.FAMILY_ALL)
	routes, routeErr := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err := errors.Join(linkErr, addressErr, routeErr); err != nil {
		return Host{}, err
	}
	links := describeLinks(listed)
	// Documentation addresses, which only a default route covers. Nothing is sent.
	h := Host{OutboundMTU4: mtuTowards("203.0.113.1", links), OutboundMTU6: mtuTowards("2001:db8::1", links)}
	disabled, _ := os.ReadFile("/proc/sys/net/ipv6/conf/lo/disable_ipv6") // missing in a kernel without IPv6
	h.NoIPv6 = string(disabled) != "0\n"
	for _, a := range addresses {
		h.addAddress(a, links[a.LinkIndex])
	}
	for _, r := range routes {
		h.addRoute(r, links)
	}
	h.setAnnouncedApart(routes)
	return h, nil
}

func (h *Host) addAddress(a netlink.Addr, link Link) {
	const secondary = unix.IFA_F_SECONDARY | unix.IFA_F_DEPRECATED | unix.IFA_F_TENTATIVE
	switch address := prefixOf(a.IPNet); {
	case !address.IsValid() || linkLocal6(address):
	case link.Name == podBridge:
		h.Bridge = withFirstOfFamily(h.Bridge, address)
	default:
		h.Addresses = append(h.Addresses, Address{address, link, a.Flags&secondary != 0})
	}
}

func (h *Host) addRoute(r netlink.Route, links map[int]Link) {
	if len(r.MultiPath) > 0 {
		r.LinkIndex, r.Gw = r.MultiPath[0].LinkIndex, r.MultiPath[0].Gw
	}
	switch to, link := prefixOf(r.Dst), links[r.LinkIndex].Name; {
	case !to.IsValid():
	case r.Protocol == ServiceRouteProtocol: // of any type
		if !to.IsSingleIP() {
			h.ServiceRanges = withFirstOfFamily(h.ServiceRanges, to)
		}
	case r.Type != unix.RTN_UNICAST || linkLocal6(to) || link == podBridge:
	default:
		gateway, _ := netip.AddrFromSlice(r.Gw)
		h.Routes = append(h.Routes, Route{To: to, Gateway: gateway.Unmap(), Link: link, Metric: r.Priority, Main: r.Table == unix.RT_TABLE_MAIN})
	}
}

func withFirstOfFamily(found ipfamily.Prefixes, another netip.Prefix) ipfamily.Prefixes {
	if found.Has(ipfamily.Of(another.Addr())) {
		return found
	}
	return append(found, another)
}

// describeLinks returns the links by their index.
func describeLinks(listed []netlink.Link) map[int]Link {
	links := map[int]Link{}
	for _, l := range listed {
		a := l.Attrs()
		links[a.Index] = Link{Name: a.Name, Kind: kindOf(l), MTU: a.MTU, Up: a.Flags&net.FlagUp != 0, Carrier: a.RawFlags&unix.IFF_LOWER_UP != 0}
	}
	// A bridge is what its ports are.
	for _, l := range listed {
		port := links[l.Attrs().Index]
		bridge, isPort := links[l.Attrs().MasterIndex]
		if isPort && (port.Kind == Physical || port.Kind == Guests && bridge.Kind != Physical) {
			bridge.Kind = port.Kind
			links[l.Attrs().MasterIndex] = bridge
		}
	}
	return links
}

func kindOf(l netlink.Link) LinkKind {
	switch a, kind := l.Attrs(), l.Type(); {
	case containerPort.MatchString(a.Name) || guestNetwork.MatchString(a.Name):
		return Guests
	case a.Flags&net.FlagPointToPoint != 0:
		return Tunnel
	case kind == "device" && a.Flags&net.FlagLoopback == 0, kind == "vlan", kind == "bond", kind == "macvlan", kind == "ipvlan":
		return Physical
	default:
		return Virtual
	}
}

// mtuTowards has the kernel choose the route, which a VPN's rules may take from any table.
func mtuTowards(address string, links map[int]Link) int {
	routes, err := netlink.RouteGet(net.ParseIP(address))
	if err != nil || len(routes) == 0 {
		return 0
	}
	return cmp.Or(routes[0].MTU, links[routes[0].LinkIndex].MTU)
}

func prefixOf(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	ip, _ := netip.AddrFromSlice(n.IP)
	ones, _ := n.Mask.Size()
	return netip.PrefixFrom(ip.Unmap(), ones)
}

// linkLocal6 tells what every link has, each pod's included.
func linkLocal6(p netip.Prefix) bool { return p.Addr().Is6() && p.Addr().IsLinkLocalUnicast() }
