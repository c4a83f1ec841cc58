package snapshot

import "net/netip"

// DNS is what the name server needs beside the Services.
type DNS struct {
	Domain string `json:"domain"`
	// Namespaces exist as names even if they have no Service.
	Namespaces []string `json:"namespaces,omitempty"`
	// Upstreams are asked for all other names, the first by preference.
	Upstreams []netip.AddrPort `json:"upstreams,omitempty"`
}

// DNSCounters are the name server's metrics.
type DNSCounters struct {
	Responses        []DNSResponses `json:"responses,omitempty"`
	UpstreamFailures uint64         `json:"upstreamFailures"` // times that one gave no answer
	CacheBytes       int            `json:"cacheBytes"`
}

// DNSResponses counts those with one response code, such as NXDOMAIN, from one source.
type DNSResponses struct {
	Source string `json:"source"` // "cluster", "cache", "upstream", or "none" for a query that was turned away
	Code   string `json:"code"`
	Count  uint64 `json:"count"`
}
