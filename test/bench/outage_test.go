//go:build privileged

package bench

import (
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/outage"
)

// The targets are of sums, since a median would forgive a failure.
func BenchmarkOutage(b *testing.B) {
	s := newSuite(b)
	var lookups, requests outage.Tally
	add := func(b *testing.B, sum *outage.Tally, step string, part outage.Tally) {
		if sum.Calls, sum.Failed = sum.Calls+part.Calls, sum.Failed+part.Failed; part.Failed > 0 {
			b.Logf("%d failed across %s:\n%s", part.Failed, step, strings.Join(part.Examples, "\n"))
		}
	}
	for range s.windows {
		b.Run("round", func(b *testing.B) {
			for _, outcome := range outage.Run(b, node.Start(b, node.Stopped), outage.Load{Clients: 3, Calls: 50}) {
				add(b, &lookups, outcome.Step, outcome.Lookups)
				add(b, &requests, outcome.Step, outcome.Requests)
			}
		})
	}
	if b.Failed() || lookups.Calls == 0 {
		return
	}
	const across = " across a rollout, kill -9 and an upgrade"
	s.record(measure{"Failed lookups" + across, "lookups", []Target{{Limit: 0}}}, "minilet", float64(lookups.Failed))
	s.record(measure{"Failed requests" + across, "requests", []Target{{Limit: 0}}}, "minilet", float64(requests.Failed))
	s.record(measure{"Lookups made meanwhile", "lookups", nil}, "minilet", float64(lookups.Calls))
	s.record(measure{"Requests made meanwhile", "requests", nil}, "minilet", float64(requests.Calls))
}
