package snapshot

import "net/netip"

// DNS is what the name server needs beside the Services.
type DNS struct {
	Domain    string           `json:"domain"`
	Upstreams []netip.AddrPort `json:"upstreams,omitempty"`
}

// DNSCounters are the name server's metrics.
type DNSCounters struct{}
