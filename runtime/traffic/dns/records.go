package dns

import (
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

const (
	// ttl is for every record of the cluster, and for the absence of one.
	ttl = 5
	// serverName is relative, as a host's is.
	serverName = "kube-dns.kube-system"
)

func header(name string, rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}

func (z zone) qualify(relative string) string { return relative + ".svc." + z.origin }

// answer gives a node's records of one type.
func (z zone) answer(name string, n node, qtype uint16) answer {
	// Many clients take the first record, and would all go to one pod.
	rand.Shuffle(len(n.hosts), func(i, j int) { n.hosts[i], n.hosts[j] = n.hosts[j], n.hosts[i] })
	a, owner := answer{authoritative: true}, header(name, qtype)
	switch {
	case qtype == dns.TypeA || qtype == dns.TypeAAAA:
		a.records = addressRecords(name, n.hosts, qtype)
	case qtype == dns.TypeSRV:
		a.records, a.additional = z.serviceRecords(name, n.hosts)
	case qtype == dns.TypePTR:
		for _, target := range slices.Compact(slices.Sorted(slices.Values(n.pointers))) {
			a.records = append(a.records, &dns.PTR{Hdr: owner, Ptr: z.qualify(target)})
		}
	case qtype == dns.TypeCNAME && n.alias != "":
		a.records = []dns.RR{&dns.CNAME{Hdr: owner, Target: n.alias}}
	case qtype == dns.TypeTXT && n.text != "":
		a.records = []dns.RR{&dns.TXT{Hdr: owner, Txt: []string{n.text}}}
	case qtype == dns.TypeNS && n.apex:
		a.records = []dns.RR{&dns.NS{Hdr: owner, Ns: z.qualify(serverName)}}
	case qtype == dns.TypeSOA && n.apex:
		a.records = []dns.RR{z.soa(z.origin)}
	}
	if len(a.records) == 0 {
		return z.denial(name, dns.RcodeSuccess)
	}
	return a
}

// denial says that a name does not exist or, with RcodeSuccess, has no such record. The SOA says for how long.
func (z zone) denial(name string, rcode int) answer {
	apex := z.origin
	if !z.holds(name) { // such a name is a zone of its own, since its neighbours are the upstreams'
		apex = name
	}
	return answer{rcode: rcode, authoritative: true, authority: []dns.RR{z.soa(apex)}}
}

func (z zone) soa(apex string) dns.RR {
	return &dns.SOA{
		Hdr: header(apex, dns.TypeSOA), Ns: z.qualify(serverName), Mbox: "hostmaster." + z.origin, Serial: z.services.serial, Minttl: ttl,
		Refresh: 7200, Retry: 1800, Expire: 86400, // for secondaries, of which there are none
	}
}

// addressRecords lists an address once, though several pods on the host's network have it.
func addressRecords(name string, hosts []host, qtype uint16) (records []dns.RR) {
	seen := map[netip.Addr]bool{}
	for _, h := range hosts {
		if h.address.Is4() == (qtype == dns.TypeA) && !seen[h.address] {
			seen[h.address], records = true, append(records, addressRecord(name, h.address))
		}
	}
	return records
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

// serviceRecords has one for each host's name and port number, all of one weight, and the addresses of those names.
func (z zone) serviceRecords(name string, hosts []host) (records, addresses []dns.RR) {
	type target struct {
		name    string
		port    uint16
		address netip.Addr
	}
	seen := map[target]bool{}
	isNew := func(t target) bool {
		known := seen[t]
		seen[t] = true
		return !known
	}
	for _, h := range hosts {
		for _, port := range h.ports {
			if isNew(target{name: h.name, port: port.Number}) {
				records = append(records, &dns.SRV{Hdr: header(name, dns.TypeSRV), Weight: 100, Port: port.Number, Target: z.qualify(h.name)})
			}
		}
		if len(h.ports) > 0 && isNew(target{name: h.name, address: h.address}) {
			addresses = append(addresses, addressRecord(z.qualify(h.name), h.address))
		}
	}
	return records, addresses
}
