package service

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/announce"
	"github.com/minilet/minilet/runtime/ipfamily"
)

// route says where the connections to one address and port go.
type route struct {
	frontend
	service   types.NamespacedName
	internal  bool // the address is a cluster IP
	announced bool // the address is a loadBalancerIP, which the host takes for it
	builtin   bool // the one backend is a listener of minilet's, on another port of the same address
	clients   clients
	affinity  time.Duration
	backends  []backend
}

// frontend is what clients connect to. With anyAddress it is a node port, on all of the host's addresses but loopback.
type frontend struct {
	address  netip.Addr
	port     uint16
	protocol v1.Protocol
}

func anyAddress(family v1.IPFamily) netip.Addr {
	if family == v1.IPv6Protocol {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

func (f frontend) isNodePort() bool    { return f.address.IsUnspecified() }
func (f frontend) family() v1.IPFamily { return ipfamily.Of(f.address) }

type backend struct {
	pod     types.UID // "" for a written endpoint
	address netip.AddrPort
	place   place
}

// place is where a backend is, which decides how its answers come back.
type place int

const (
	inPod         place = iota
	onHostNetwork       // in a pod on the host's network, or minilet itself
	elsewhere           // any other written address, which may be the host's too
)

func (r route) equal(other route) bool {
	return r.sameFrontend(other) && r.service == other.service && r.affinity == other.affinity &&
		r.clients.equal(other.clients) && slices.Equal(r.backends, other.backends)
}

func (r route) sameFrontend(other route) bool {
	return r.frontend == other.frontend && r.internal == other.internal && r.announced == other.announced && r.builtin == other.builtin
}

func (r route) leadsTo(pod types.UID) bool {
	return slices.ContainsFunc(r.backends, func(b backend) bool { return b.pod == pod })
}

func (r route) reaches(p place) bool {
	return slices.ContainsFunc(r.backends, func(b backend) bool { return b.place == p })
}

// site is the addresses of the node that Services are served on.
type site struct {
	nodeIPs     ipfamily.Addrs
	balancerIPs map[netip.Addr]announce.Status
	podIPs      map[netip.Addr]bool
}

// planRoutes gives an address and port that two Services want to the first.
func planRoutes(views []view, at site) (routes []route, faults []fault) {
	owners := make(map[frontend]types.NamespacedName, len(views))
	for _, v := range views {
		for _, r := range v.routes(at) {
			switch owner, taken := owners[r.frontend]; {
			case !taken:
				owners[r.frontend], routes = r.service, append(routes, r)
			case owner != r.service:
				faults = append(faults, v.fault("Port %d/%s of %s is taken by Service %s.", r.port, r.protocol, r.address, owner))
			}
		}
		faults = append(faults, v.outsideFaults(at)...)
	}
	return routes, faults
}

func (v view) fault(format string, args ...any) fault {
	return fault{service: nameOf(v.Service), message: fmt.Sprintf(format, args...)}
}

func (v view) routes(at site) (routes []route) {
	if v.headless() {
		return nil
	}
	addresses := slices.Concat(v.ClusterIPs, v.externalIPs(), v.balancerIPs(at))
	for _, port := range v.Spec.Ports {
		for _, f := range v.frontends(port, addresses) {
			r := route{
				frontend: f, service: nameOf(v.Service), affinity: v.affinity(), builtin: v.listensOn(f),
				internal: slices.Contains(v.ClusterIPs, f.address), announced: at.balancerIPs[f.address].State == announce.Free,
			}
			if !r.internal {
				r.clients = v.clients(f.family())
			}
			if r.builtin {
				r.backends = []backend{{address: v.listener, place: onHostNetwork}}
			} else {
				r.backends = v.backends(port, f, at)
			}
			routes = append(routes, r)
		}
	}
	return routes
}

func (v view) frontends(port v1.ServicePort, addresses []netip.Addr) (frontends []frontend) {
	for _, address := range addresses {
		if !address.IsLoopback() && v.has(address) {
			frontends = append(frontends, frontend{address, uint16(port.Port), port.Protocol})
		}
	}
	if number := v.NodePorts[port.Name]; number != 0 {
		for _, family := range v.Families {
			frontends = append(frontends, frontend{anyAddress(family), uint16(number), port.Protocol})
		}
	}
	return frontends
}

// has says whether the Service is served in an address' family.
func (v view) has(address netip.Addr) bool { return slices.Contains(v.Families, ipfamily.Of(address)) }

// backends are the ready pods and written endpoints in a frontend's family. But a pod on the host's network that listens on
// the frontend itself has it, ready or not: its probes and hooks go there too, and would never reach it.
func (v view) backends(port v1.ServicePort, f frontend, at site) (backends []backend) {
	for _, e := range slices.Concat(v.endpoints, v.stopping) {
		number, ok := targetPort(port, e.pod)
		to := backend{pod: e.pod.UID, address: netip.AddrPortFrom(e.address, uint16(number))}
		if e.pod.Spec.HostNetwork {
			to.place = onHostNetwork
		}
		switch {
		case !ok || ipfamily.Of(e.address) != f.family():
		case to.place == onHostNetwork && to.address.Port() == f.port && (f.address == e.address || f.isNodePort()):
			return []backend{to}
		case e.ready:
			backends = append(backends, to)
		}
	}
	for _, to := range v.writtenBackends(port) {
		if !at.podIPs[to.address.Addr()] {
			to.place = elsewhere
		}
		if ipfamily.Of(to.address.Addr()) == f.family() {
			backends = append(backends, to)
		}
	}
	return backends
}

func (v view) affinity() time.Duration {
	if v.Spec.SessionAffinity != v1.ServiceAffinityClientIP {
		return 0
	}
	return time.Duration(*v.Spec.SessionAffinityConfig.ClientIP.TimeoutSeconds) * time.Second
}

// podIPsOf leaves out the host's addresses, which pods on its network have.
func podIPsOf(pods []*v1.Pod) map[netip.Addr]bool {
	all := make(map[netip.Addr]bool, len(pods))
	for _, pod := range pods {
		for _, address := range addressesOf(pod, ipfamily.Both) {
			all[address] = !pod.Spec.HostNetwork
		}
	}
	return all
}
