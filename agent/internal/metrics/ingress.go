package metrics

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

var (
	ingressRequests = counter("minilet_ingress_requests_total", "Answers by their class, such as 2xx. Requests that match no Ingress have no name.",
		"namespace", "ingress", "code")
	ingressLatency = prometheus.NewDesc("minilet_ingress_response_duration_seconds", "Time from a request's header until its answer's.",
		[]string{"namespace", "ingress"}, nil)
	ingressConnections = gauge("minilet_ingress_connections", "Open connections of clients.")
	ingressShed        = counter("minilet_ingress_shed_connections_total", "Connections closed because there were too many.")
	ingressRetries     = counter("minilet_ingress_retries_total", "Requests sent to another endpoint after one had failed.")
)

// collectIngress has no series while no Ingress is served.
func collectIngress(counters snapshot.IngressCounters, out chan<- prometheus.Metric) {
	if !slices.ContainsFunc(counters.Requests, func(r snapshot.RequestCounters) bool { return r.Ingress != "" }) {
		return
	}
	out <- ingressConnections.sample(float64(counters.Connections))
	out <- ingressShed.sample(float64(counters.ShedConnections))
	out <- ingressRetries.sample(float64(counters.Retries))
	for _, r := range counters.Requests {
		var total, within uint64
		for i, count := range r.ByClass {
			total += count
			out <- ingressRequests.sample(float64(count), r.Namespace, r.Ingress, strconv.Itoa(i+1)+"xx")
		}
		buckets := map[float64]uint64{}
		for i, bound := range snapshot.LatencyBounds {
			within += r.ByLatency[i]
			buckets[bound] = within
		}
		out <- prometheus.MustNewConstHistogram(ingressLatency, total, r.Seconds, buckets, r.Namespace, r.Ingress)
	}
}
