package usage

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// The span that a CPU rate is taken over. A shorter one is mostly noise, and a longer one is no longer news.
const (
	minWindow = 250 * time.Millisecond
	maxWindow = 2 * time.Minute
)

// meter turns readings of CPU time into rates. Callers that overlap share a reading, so however many there are, it
// reads at most once in minWindow.
type meter struct {
	read   func() (*stats.Summary, error)
	flight singleflight.Group

	// The previous reading, which only the call in flight touches.
	takenAt time.Time
	before  map[consumer]stats.CPUStats
}

// consumer is one life of something that uses CPU time: a restarted container counts from zero again.
type consumer struct {
	podUID, container string
	started           int64
}

func (m *meter) measure(ctx context.Context) (*stats.Summary, error) {
	select {
	case result := <-m.flight.DoChan("", func() (any, error) { return m.withRates() }):
		summary, _ := result.Val.(*stats.Summary)
		return summary, result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (m *meter) withRates() (*stats.Summary, error) {
	if time.Since(m.takenAt) > maxWindow {
		if _, err := m.advance(); err != nil {
			return nil, err
		}
	}
	time.Sleep(minWindow - time.Since(m.takenAt))
	return m.advance()
}

// advance takes a reading, fills in its rates from the previous one, and keeps it for the next.
func (m *meter) advance() (*stats.Summary, error) {
	summary, err := m.read()
	if err != nil {
		return nil, err
	}
	current := make(map[consumer]stats.CPUStats, len(m.before))
	rate := func(podUID, container string, started time.Time, now *stats.CPUStats) {
		who := consumer{podUID, container, started.UnixNano()}
		since, had := started, uint64(0)
		if before, known := m.before[who]; known {
			since, had = before.Time.Time, *before.UsageCoreNanoSeconds
		}
		used := max(*now.UsageCoreNanoSeconds, had) - had
		now.UsageNanoCores = new(uint64(float64(used) / max(now.Time.Sub(since), minWindow).Seconds()))
		current[who] = *now
	}
	rate("", "", summary.Node.StartTime.Time, summary.Node.CPU)
	for _, c := range summary.Node.SystemContainers {
		rate("", c.Name, c.StartTime.Time, c.CPU)
	}
	for _, pod := range summary.Pods {
		rate(pod.PodRef.UID, "", pod.StartTime.Time, pod.CPU)
		for _, c := range pod.Containers {
			rate(pod.PodRef.UID, c.Name, c.StartTime.Time, c.CPU)
		}
	}
	m.takenAt, m.before = time.Now(), current
	return summary, nil
}
