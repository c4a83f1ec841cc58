package dns

import (
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// A source is where an answer has come from.
type source int

const (
	fromCluster source = iota
	fromCache
	fromUpstream
	fromNowhere // the query was turned away
)

var sourceNames = [...]string{fromCluster: "cluster", fromCache: "cache", fromUpstream: "upstream", fromNowhere: "none"}

type counters struct {
	responses        [len(sourceNames)][dns.RcodeBadVers + 1]atomic.Uint64 // no higher code is ever sent
	upstreamFailures atomic.Uint64
}

func (c *counters) count(from source, rcode int) { c.responses[from][rcode].Add(1) }

// Counters leaves out the responses that have never been given.
func (s *Server) Counters() snapshot.DNSCounters {
	all := snapshot.DNSCounters{UpstreamFailures: s.counters.upstreamFailures.Load(), CacheBytes: s.state.Load().forwarder.cacheBytes()}
	for from, name := range sourceNames {
		for rcode := range s.counters.responses[from] {
			code := dns.RcodeToString[rcode]
			if rcode == dns.RcodeBadVers { // the number has two names
				code = "BADVERS"
			}
			if count := s.counters.responses[from][rcode].Load(); count > 0 {
				all.Responses = append(all.Responses, snapshot.DNSResponses{Source: name, Code: code, Count: count})
			}
		}
	}
	return all
}
