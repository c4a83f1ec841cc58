package service

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// route says where the connections to one address and port go.
type route struct {
	frontend
	service  types.NamespacedName
	internal bool // the address is the cluster IP
	toHost   bool // a backend may be on the host's network
	affinity time.Duration
	backends []backend
	builtin  bool // the one backend is a listener of minilet's, on another port of the same address
}

// frontend is what clients connect to. Without an address it is a node port, on all of the host's addresses but loopback.
type frontend struct {
	address  netip.Addr
	port     uint16
	protocol v1.Protocol
}

type backend struct {
	pod     types.UID // "" for a written endpoint
	address netip.AddrPort
}

func (r route) equal(other route) bool {
	return r.frontend == other.frontend && r.service == other.service && r.internal == other.internal &&
		r.toHost == other.toHost && r.builtin == other.builtin && r.affinity == other.affinity && slices.Equal(r.backends, other.backends)
}

func (r route) leadsTo(pod types.UID) bool {
	return slices.ContainsFunc(r.backends, func(b backend) bool { return b.pod == pod })
}

// planRoutes gives an address and port that two Services want to the first.
func planRoutes(views []view, nodeIP netip.Addr) (routes []route, clashes []fault) {
	owners := map[frontend]types.NamespacedName{}
	for _, v := range views {
		toHost := slices.ContainsFunc(slices.Concat(v.endpoints, v.stopping), func(e endpoint) bool { return e.pod.Spec.HostNetwork })
		for _, port := range v.Spec.Ports {
			r := route{service: nameOf(v.Service), affinity: v.affinity()}
			for _, r.frontend = range v.frontends(port, nodeIP) {
				r.backends = v.backends(port, r.frontend)
				r.toHost = toHost && len(r.backends) > 0
				if r.builtin = v.listensOn(r.frontend); r.builtin {
					r.backends = []backend{{address: v.listener}}
				}
				switch owner, taken := owners[r.frontend]; {
				case !taken:
					owners[r.frontend], r.internal = r.service, r.address.IsValid() && r.address == v.ClusterIPs.Primary()
					routes = append(routes, r)
				case owner != r.service:
					clashes = append(clashes, fault{service: r.service, message: fmt.Sprintf("Port %d/%s of %s is taken by Service %s.", r.port, r.protocol, r.address, owner)})
				}
			}
		}
	}
	return routes, clashes
}

func (v view) frontends(port v1.ServicePort, nodeIP netip.Addr) (frontends []frontend) {
	if v.headless() {
		return nil
	}
	addresses := []netip.Addr{v.ClusterIPs.Primary()}
	for _, ip := range v.Spec.ExternalIPs {
		address, _ := netip.ParseAddr(ip)
		addresses = append(addresses, address)
	}
	if v.Spec.Type == v1.ServiceTypeLoadBalancer {
		addresses = append(addresses, nodeIP)
	}
	for _, address := range addresses {
		if routable(address) {
			frontends = append(frontends, frontend{address, uint16(port.Port), port.Protocol})
		}
	}
	if number := v.NodePorts[port.Name]; number != 0 {
		frontends = append(frontends, frontend{port: uint16(number), protocol: port.Protocol})
	}
	return frontends
}

func routable(address netip.Addr) bool { return address.Is4() && !address.IsLoopback() }

// backends are the ready pods and written endpoints. But a pod on the host's network that listens on the frontend itself has it, ready or not: its
// probes and hooks go there too, and would never reach it.
func (v view) backends(port v1.ServicePort, f frontend) (backends []backend) {
	for _, e := range slices.Concat(v.endpoints, v.stopping) {
		number, ok := targetPort(port, e.pod)
		switch to := (backend{e.pod.UID, netip.AddrPortFrom(e.address, uint16(number))}); {
		case !ok:
		case e.pod.Spec.HostNetwork && to.address.Port() == f.port && (f.address == e.address || !f.address.IsValid()):
			return []backend{to}
		case e.ready:
			backends = append(backends, to)
		}
	}
	return append(backends, v.writtenBackends(port)...)
}

func (v view) affinity() time.Duration {
	if v.Spec.SessionAffinity != v1.ServiceAffinityClientIP {
		return 0
	}
	return time.Duration(*v.Spec.SessionAffinityConfig.ClientIP.TimeoutSeconds) * time.Second
}
