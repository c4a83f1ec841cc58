package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// trafficCollector asks the traffic process at each scrape. Its counters start from zero with each process.
type trafficCollector func() (snapshot.Counters, error)

// Describe names nothing, since no metric is there while the process is not.
func (trafficCollector) Describe(chan<- *prometheus.Desc) {}

func (ask trafficCollector) Collect(out chan<- prometheus.Metric) {
	if ask == nil {
		return
	}
	if counters, err := ask(); err == nil {
		collectDNS(counters.DNS, out)
		collectIngress(counters.Ingress, out)
	}
}
