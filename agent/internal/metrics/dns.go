package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

var (
	dnsResponses        = counter("minilet_dns_responses_total", "Responses of the name server, by where they came from and their code.", "source", "rcode")
	dnsUpstreamFailures = counter("minilet_dns_upstream_failures_total", "Times that a resolver of the host gave no answer.")
	dnsCacheBytes       = gauge("minilet_dns_cache_bytes", "Size of the name server's cache.")
)

func collectDNS(counters snapshot.DNSCounters, out chan<- prometheus.Metric) {
	for _, responses := range counters.Responses {
		out <- dnsResponses.sample(float64(responses.Count), responses.Source, responses.Code)
	}
	out <- dnsUpstreamFailures.sample(float64(counters.UpstreamFailures))
	out <- dnsCacheBytes.sample(float64(counters.CacheBytes))
}
