package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const (
	schemaVersion = "1.1.0" // of Kubernetes' specification
	maxAliases    = 8       // in a chain of ExternalNames
)

// A zone has the cluster's names. It makes their records as they are asked for:
//
//	ORIGIN                                     SOA, NS
//	dns-version.ORIGIN                         TXT
//	SERVICE.NAMESPACE.svc.ORIGIN               A, AAAA, SRV; or CNAME
//	ENDPOINT.SERVICE.NAMESPACE.svc.ORIGIN      A, AAAA, SRV
//	_PORT._PROTO.SERVICE.NAMESPACE.svc.ORIGIN  A, AAAA, SRV
//	DASHED-ADDRESS.NAMESPACE.pod.ORIGIN        A, AAAA
//	REVERSED-ADDRESS.in-addr.arpa, .ip6.arpa   PTR, if a Service or an endpoint has the address
//
// A name above one of these exists, with no records.
type zone struct {
	origin     string // "" until it is known
	namespaces []string
	services   *index // nil until they are known
}

// A node is what one name stands for.
type node struct {
	hosts    []host
	alias    string
	pointers []string // relative names, as a host has one
	text     string
	apex     bool
}

// resolve follows aliases as far as the zone goes. If it ends outside, it returns that name too, and the aliases so far.
func (z zone) resolve(name string, qtype uint16) (a answer, outside string) {
	for range maxAliases {
		if z.origin == "" || z.services == nil && (z.holds(name) || z.isSearched(name)) {
			break
		}
		n, exists := z.find(name)
		switch {
		case !exists && !z.holds(name) && !z.isSearched(name):
			return a, name
		case !exists:
			return a.followedBy(z.denial(name, dns.RcodeNameError)), ""
		case n.alias == "" || qtype == dns.TypeCNAME:
			return a.followedBy(z.answer(name, n, qtype)), ""
		}
		a, name = a.followedBy(z.answer(name, n, dns.TypeCNAME)), n.alias
	}
	return answer{rcode: dns.RcodeServerFailure}, ""
}

func (z zone) holds(name string) bool {
	rest, ok := strings.CutSuffix(name, z.origin)
	return ok && (rest == "" || strings.HasSuffix(rest, "."))
}

// isSearched says whether a name is a full one of the cluster's with a search domain after it, such as the host's "lan". With
// ndots:5, a C library tries that first. With the upstreams out of reach glibc would wait, and musl would never try the name itself.
func (z zone) isSearched(name string) bool {
	return strings.Contains(name, ".svc."+z.origin) || strings.Contains(name, ".pod."+z.origin)
}

// find takes a name in lower case.
func (z zone) find(name string) (n node, exists bool) {
	switch {
	case name == z.origin:
		return node{apex: true}, true
	case z.holds(name):
		labels := strings.Split(name[:len(name)-len(z.origin)-1], ".")
		slices.Reverse(labels)
		return z.descend(labels)
	case z.services != nil && strings.HasSuffix(name, ".arpa."):
		n.pointers = z.services.byReverseName()[name]
	}
	return n, len(n.pointers) > 0
}

// descend takes the labels below the origin, from the top.
func (z zone) descend(labels []string) (n node, exists bool) {
	switch kind := labels[0]; {
	case kind == "dns-version":
		return node{text: schemaVersion}, len(labels) == 1
	case kind != "svc" && kind != "pod", len(labels) > 1 && !z.hasNamespace(labels[1]):
		return n, false
	case len(labels) <= 2:
		return n, true
	case kind == "pod":
		address, ok := parseDashed(labels[2])
		return node{hosts: []host{{address: address}}}, ok && len(labels) == 3
	}
	service := z.services.byName[serviceName{labels[2], labels[1]}]
	if service == nil {
		return n, false
	}
	return descendService(service, labels[3:])
}

func (z zone) hasNamespace(name string) bool {
	return z.services.namespaces[name] || slices.Contains(z.namespaces, name)
}

func descendService(s *snapshot.Service, labels []string) (n node, exists bool) {
	switch {
	case s.ExternalName != "":
		return node{alias: dns.CanonicalName(s.ExternalName)}, len(labels) == 0
	case len(labels) == 0:
		n.hosts = hostsOf(s)
	case len(labels) == 1 && strings.HasPrefix(labels[0], "_"):
		return n, len(withPorts(hostsOf(s), func(p snapshot.Port) bool { return hasProtocol(p, labels[0]) })) > 0
	case len(labels) == 1:
		n.hosts = endpointsOf(s, func(e snapshot.Endpoint) bool { return labelOf(e) == labels[0] })
	case len(labels) == 2:
		n.hosts = withPorts(hostsOf(s), func(p snapshot.Port) bool { return hasProtocol(p, labels[0]) && "_"+p.Name == labels[1] })
	}
	return n, len(n.hosts) > 0
}

// hasProtocol says whether a port has a name under a label such as "_tcp".
func hasProtocol(p snapshot.Port, label string) bool {
	return p.Name != "" && strings.EqualFold("_"+p.Protocol, label)
}

// withPorts leaves each host the ports that match, and drops those that then have none.
func withPorts(hosts []host, match func(snapshot.Port) bool) (kept []host) {
	for _, h := range hosts {
		if h.ports = slices.DeleteFunc(slices.Clone(h.ports), func(p snapshot.Port) bool { return !match(p) }); len(h.ports) > 0 {
			kept = append(kept, h)
		}
	}
	return kept
}

// Addresses returns a function that gives the addresses of a name such as "web.shop", as a Server with these Services does.
func Addresses(services []snapshot.Service) func(name string) []netip.Addr {
	z := zone{origin: "cluster.local.", services: newIndex(services)}
	return func(name string) (addresses []netip.Addr) {
		if n, exists := z.find(z.qualify(name)); exists {
			for _, h := range n.hosts {
				addresses = append(addresses, h.address)
			}
		}
		return addresses
	}
}
