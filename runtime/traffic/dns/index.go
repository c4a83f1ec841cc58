package dns

import (
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// An index finds the Services of one snapshot. Its names are relative to "svc.ORIGIN", as "web.shop" is.
type index struct {
	byName     map[serviceName]*snapshot.Service
	namespaces map[string]bool
	// byReverseName is made when it is first needed, which for most snapshots is never.
	byReverseName func() map[string][]string
	serial        uint32
}

type serviceName struct{ name, namespace string }

func newIndex(services []snapshot.Service) *index {
	x := &index{
		byName: make(map[serviceName]*snapshot.Service, len(services)), namespaces: map[string]bool{},
		byReverseName: sync.OnceValue(func() map[string][]string { return reverseNames(services) }),
		serial:        uint32(time.Now().Unix()),
	}
	for i, s := range services {
		x.byName[serviceName{s.Name, s.Namespace}], x.namespaces[s.Namespace] = &services[i], true
	}
	return x
}

// reverseNames gives a cluster IP the name of its Service alone, and an endpoint a name under each of its Services.
func reverseNames(services []snapshot.Service) map[string][]string {
	names := map[string][]string{}
	add := func(hosts []host) {
		for _, h := range hosts {
			reverse, _ := dns.ReverseAddr(h.address.String()) // it is an address
			names[reverse] = append(names[reverse], h.name)
		}
	}
	clusterIPs := map[netip.Addr]bool{}
	for i := range services {
		add(clusterIPsOf(&services[i]))
		for _, address := range services[i].ClusterIPs {
			clusterIPs[address] = true
		}
	}
	for i := range services {
		add(endpointsOf(&services[i], func(e snapshot.Endpoint) bool { return !clusterIPs[e.Address] }))
	}
	return names
}

// A host is one address that a name leads to: a cluster IP, or an endpoint.
type host struct {
	name    string // its own, which for an endpoint is longer than its Service's
	address netip.Addr
	ports   []snapshot.Port
}

// hostsOf is what a Service's own name leads to.
func hostsOf(s *snapshot.Service) []host {
	if len(s.ClusterIPs) > 0 {
		return clusterIPsOf(s)
	}
	return endpointsOf(s, func(snapshot.Endpoint) bool { return true })
}

func clusterIPsOf(s *snapshot.Service) (hosts []host) {
	for _, address := range s.ClusterIPs {
		hosts = append(hosts, host{s.Name + "." + s.Namespace, address, s.Ports})
	}
	return hosts
}

func endpointsOf(s *snapshot.Service, keep func(snapshot.Endpoint) bool) (hosts []host) {
	for _, e := range s.Endpoints {
		if keep(e) {
			hosts = append(hosts, host{labelOf(e) + "." + s.Name + "." + s.Namespace, e.Address, e.Ports})
		}
	}
	return hosts
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

// labelOf is an endpoint's hostname, or else its address with dashes, as in "10-87-0-5" and "fd00--5".
func labelOf(e snapshot.Endpoint) string {
	if e.Hostname != "" {
		return e.Hostname
	}
	label := dashes.Replace(e.Address.String())
	if strings.HasSuffix(label, "-") { // no host name ends so
		label += "0"
	}
	return label
}

// parseDashed reads an address from such a label.
func parseDashed(label string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(strings.ReplaceAll(label, "-", "."))
	if err != nil {
		address, err = netip.ParseAddr(strings.ReplaceAll(label, "-", ":"))
	}
	return address, err == nil && !strings.ContainsAny(label, ":%")
}
