package metrics

import (
	"maps"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/probes"
)

var (
	probeTotal  = counter("prober_probe_total", "Probes, by result.", "probe_type", "result", "namespace", "pod", "pod_uid", "container")
	resultNames = [...]string{probes.Unknown: "unknown", probes.Passing: "successful", probes.Failing: "failed"}
)

type (
	probe    struct{ container, kind string }
	outcomes [len(resultNames)]atomic.Uint64
)

// probeCounts is keyed by pod, where a CounterVec would search all series for each pod that goes.
type probeCounts struct {
	pods *store.Table[*v1.Pod]

	mu    sync.Mutex
	byPod map[types.UID]map[probe]*outcomes
}

// ProbeCounter returns a function that counts the results of a container's Startup, Liveness or Readiness probe, at
// the cost of one atomic addition each.
func (m *Metrics) ProbeCounter(pod types.UID, container, kind string) func(probes.Verdict) {
	c, key := m.probes, probe{container, kind}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPod[pod] == nil {
		c.byPod[pod] = map[probe]*outcomes{}
	}
	counts := c.byPod[pod][key]
	if counts == nil {
		counts = new(outcomes)
		c.byPod[pod][key] = counts
	}
	return func(result probes.Verdict) { counts[result].Add(1) }
}

func (c *probeCounts) forget(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byPod, pod)
}

func (c *probeCounts) forgetGone() {
	c.mu.Lock()
	defer c.mu.Unlock()
	present := map[types.UID]bool{}
	for _, pod := range c.pods.List("") {
		present[pod.UID] = true
	}
	maps.DeleteFunc(c.byPod, func(pod types.UID, _ map[probe]*outcomes) bool { return !present[pod] })
}

func (*probeCounts) Describe(out chan<- *prometheus.Desc) { out <- probeTotal.desc }

func (c *probeCounts) Collect(out chan<- prometheus.Metric) {
	for _, pod := range c.pods.List("") {
		c.mu.Lock()
		podProbes := maps.Clone(c.byPod[pod.UID])
		c.mu.Unlock()
		for probe, counts := range podProbes {
			for result, name := range resultNames {
				out <- probeTotal.sample(float64(counts[result].Load()), probe.kind, name, pod.Namespace, pod.Name, string(pod.UID), probe.container)
			}
		}
	}
}
