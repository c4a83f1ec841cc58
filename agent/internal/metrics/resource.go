package metrics

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// The kubelet's names and labels, which metrics-server reads.
var (
	nodeUsage      = usageFamilies("node")
	podUsage       = usageFamilies("pod", "namespace", "pod")
	containerUsage = usageFamilies("container", "namespace", "pod", "container")
	containerStart = gauge("container_start_time_seconds", "When the container started, since the epoch.", "namespace", "pod", "container")
	scrapeError    = gauge("resource_scrape_error", "1 if usage could not be measured, else 0.")
)

type usageFamily struct{ cpu, memory family }

func usageFamilies(subject string, labels ...string) usageFamily {
	return usageFamily{
		cpu:    counter(subject+"_cpu_usage_seconds_total", "CPU time that the "+subject+" has used.", labels...),
		memory: gauge(subject+"_memory_working_set_bytes", "The "+subject+"'s memory, without inactive file pages.", labels...),
	}
}

// collect stamps the samples, since metrics-server takes its rates from the stamps.
func (f usageFamily) collect(out chan<- prometheus.Metric, cpu *stats.CPUStats, memory *stats.MemoryStats, labels ...string) {
	out <- prometheus.NewMetricWithTimestamp(cpu.Time.Time, f.cpu.sample(float64(*cpu.UsageCoreNanoSeconds)/1e9, labels...))
	out <- prometheus.NewMetricWithTimestamp(memory.Time.Time, f.memory.sample(float64(*memory.WorkingSetBytes), labels...))
}

// Resource serves the metrics of the kubelet's /metrics/resource, from another measure than Config.Usage.
func Resource(log *slog.Logger, measure func() (*stats.Summary, error)) http.Handler {
	return handler(log, resourceCollector{measure, log})
}

type resourceCollector struct {
	measure func() (*stats.Summary, error)
	log     *slog.Logger
}

// Describe announces nothing, since that would take a measurement.
func (resourceCollector) Describe(chan<- *prometheus.Desc) {}

func (c resourceCollector) Collect(out chan<- prometheus.Metric) {
	summary, err := c.measure()
	if err != nil {
		c.log.Warn("Cannot measure usage for a scrape", "error", err)
		out <- scrapeError.sample(1)
		return
	}
	out <- scrapeError.sample(0)
	nodeUsage.collect(out, summary.Node.CPU, summary.Node.Memory)
	for _, pod := range summary.Pods {
		namespace, name := pod.PodRef.Namespace, pod.PodRef.Name
		podUsage.collect(out, pod.CPU, pod.Memory, namespace, name)
		for _, container := range pod.Containers {
			containerUsage.collect(out, container.CPU, container.Memory, namespace, name, container.Name)
			out <- containerStart.sample(float64(container.StartTime.UnixMilli())/1e3, namespace, name, container.Name)
		}
	}
}
