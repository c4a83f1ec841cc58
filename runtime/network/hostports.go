package network

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	cni "github.com/containerd/go-cni"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// A hostPort leads to one address of a pod.
type hostPort struct {
	hostIP   netip.Addr // invalid: all of the host's
	number   uint16
	protocol v1.Protocol
	target   netip.AddrPort
}

func (p hostPort) onLoopback() bool { return !p.hostIP.IsValid() || p.hostIP.IsLoopback() }

// hostPorts lists the host ports of a pod's app containers and sidecars.
func hostPorts(pod *v1.Pod) []cni.PortMapping {
	var mappings []cni.PortMapping
	add := func(c *v1.Container) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				mappings = append(mappings, cni.PortMapping{
					HostIP:        port.HostIP,
					HostPort:      port.HostPort,
					ContainerPort: port.ContainerPort,
					Protocol:      strings.ToLower(string(cmp.Or(port.Protocol, v1.ProtocolTCP))),
				})
			}
		}
	}
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways {
			add(&c)
		}
	}
	for _, c := range pod.Spec.Containers {
		add(&c)
	}
	return mappings
}

// servedPorts are the host ports that minilet's table leads to one of the pod's addresses: all of that family, unless
// a plugin serves them in a way of its own.
func (a *attachment) servedPorts(address netip.Addr) (ports []hostPort) {
	if slices.ContainsFunc(a.Chain.Plugins, func(p plugin) bool { return p.mapsPorts && !p.plainPortmap }) {
		return nil
	}
	for _, mapping := range a.Ports {
		port := hostPort{
			number: uint16(mapping.HostPort), protocol: v1.Protocol(strings.ToUpper(mapping.Protocol)),
			target: netip.AddrPortFrom(address, uint16(mapping.ContainerPort)),
		}
		if mapping.HostIP != "" {
			hostIP, err := netip.ParseAddr(mapping.HostIP)
			if hostIP = hostIP.Unmap(); err != nil || hostIP.Is4() != address.Is4() {
				continue
			}
			if !hostIP.IsUnspecified() {
				port.hostIP = hostIP
			}
		}
		ports = append(ports, port)
	}
	return ports
}

// forgetStaleFlows has the kernel decide anew about the UDP flows that the new tables would treat differently. NAT is
// chosen once for a flow, and a client that keeps sending keeps its flow for good.
func forgetStaleFlows(previous, current []tablePlan) error {
	for _, plan := range current {
		stale := staleFlows{plan: plan, restored: previous == nil}
		var before []hostPort
		if i := slices.IndexFunc(previous, func(p tablePlan) bool { return p.family == plan.family }); i >= 0 {
			before = previous[i].ports
		}
		for _, port := range slices.Concat(before, plan.ports) {
			if port.protocol == v1.ProtocolUDP && slices.Contains(before, port) != slices.Contains(plan.ports, port) {
				stale.ports = append(stale.ports, port)
			}
		}
		if len(stale.ports) == 0 && !stale.restored {
			continue // the search reads every connection that the host tracks
		}
		family := map[family]int{ipv4: unix.AF_INET, ipv6: unix.AF_INET6}[plan.family]
		var err error
		if stale.hostAddresses, err = netlink.AddrList(nil, family); err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return err
		}
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(family), stale); err != nil {
			return err
		}
	}
	return nil
}

type staleFlows struct {
	plan          tablePlan
	ports         []hostPort // that have come or gone
	restored      bool       // pods may have sent while there were no rules
	hostAddresses []netlink.Addr
}

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	if flow.Forward.Protocol != unix.IPPROTO_UDP {
		return false
	}
	address := func(ip []byte) netip.Addr { a, _ := netip.AddrFromSlice(ip); return a.Unmap() }
	sender, sentTo := address(flow.Forward.SrcIP), address(flow.Forward.DstIP)
	answerer := netip.AddrPortFrom(address(flow.Reverse.SrcIP), flow.Reverse.SrcPort)
	toHost := sentTo.IsLoopback() || slices.ContainsFunc(s.hostAddresses, func(own netlink.Addr) bool { return own.IP.Equal(flow.Forward.DstIP) })
	asked := func(p hostPort) bool {
		return toHost && p.number == flow.Forward.DstPort && cmp.Or(p.hostIP, sentTo) == sentTo
	}
	if slices.ContainsFunc(s.ports, asked) {
		return !slices.ContainsFunc(s.plan.ports, func(p hostPort) bool { return p.protocol == v1.ProtocolUDP && asked(p) && p.target == answerer })
	}
	isPod := func(a netip.Addr) bool { return s.plan.bridge.Contains(a) || slices.Contains(s.plan.masqueraded, a) }
	unmasqueraded := address(flow.Reverse.DstIP) == sender
	// What a Service keeps among the pods, or leads to a listener on its own address, needs no masquerading. Without its
	// flow, an answer that is under way would come from the wrong address.
	toListener := answerer.Addr() == sentTo && answerer.Port() != flow.Forward.DstPort
	leaves := !toHost && !toListener && !isPod(answerer.Addr()) && !s.plan.cluster.Contains(answerer.Addr())
	return s.restored && unmasqueraded && isPod(sender) && leaves
}
