//go:build privileged

package faults

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

const podsPerBatch = 10

// footprint is what the agent holds while it has no pod.
type footprint struct{ goroutines, descriptors, heapKiB, residentKiB int }

func TestStartsAndRemovalsLeaveTheAgentFlat(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		random, batches := seeded(t), setting(t, "PODS")/podsPerBatch
		var warm, now footprint
		for batch := range batches {
			for i := range podsPerBatch {
				n.ApplyPod(fmt.Sprintf("pod-%d-%d", batch, i), soakSpecs[random.IntN(len(soakSpecs))])
			}
			node.Await(n, "/api/v1/pods", "the batch to run", func(pods []*v1.Pod) bool {
				for _, pod := range pods {
					if !node.Ready.Holds(pod) && !node.Succeeded.Holds(pod) {
						return false
					}
				}
				return len(pods) == podsPerBatch
			})
			n.Clear()
			// By half-way through a long campaign, the bounded histories of events and watches are full.
			if now = measure(t, n); batch%max(1, batches/10) == 0 {
				t.Logf("after %4d pods: %+v", (batch+1)*podsPerBatch, now)
			}
			if batch == (batches-1)/2 {
				warm = now
			}
		}
		n.Eventually(func() error {
			// Slack for the collector's moods. It is far below a leak of one goroutine or descriptor for each pod.
			if now = measure(t, n); now.goroutines > warm.goroutines+3 || now.descriptors > warm.descriptors+3 ||
				now.heapKiB > warm.heapKiB+6<<10 || now.residentKiB > warm.residentKiB+10<<10 {
				return fmt.Errorf("the agent has grown from %+v to %+v", warm, now)
			}
			return nil
		})
		t.Logf("checked: %+v half-way, and %+v after %d pods", warm, now, batches*podsPerBatch)
		clearAndExpectNoLeak(t, n)
	})
}

var soakSpecs = []string{
	waiter,
	`{restartPolicy: Never, containers: [{name: main, args: [log=100]}]}`,
	`containers: [{name: main, args: [wait], livenessProbe: {exec: {command: ["true"]}, timeoutSeconds: 60}}]`,
	`{volumes: [{name: v, emptyDir: {medium: Memory}}], containers: [{name: main, args: [wait], volumeMounts: [{name: v, mountPath: /v}]}]}`,
}

// measure takes the least of a few samples, which leaves out what is only passing.
func measure(t *testing.T, n *node.Node) footprint {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", n.Socket())
		},
	}}
	least := footprint{math.MaxInt, math.MaxInt, math.MaxInt, math.MaxInt}
	for range 3 {
		time.Sleep(20 * time.Millisecond)
		response, err := client.Get("http://minilet/metrics")
		must(t, err)
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(response.Body)
		must(t, err)
		must(t, response.Body.Close())
		gauge := func(name string) int { return int(families[name].Metric[0].GetGauge().GetValue()) }
		liveHeap := gauge("go_memstats_next_gc_bytes") * 100 / (100 + gauge("go_gc_gogc_percent")) // at the last collection
		least = footprint{
			min(least.goroutines, gauge("go_goroutines")), min(least.descriptors, gauge("process_open_fds")),
			min(least.heapKiB, liveHeap>>10), min(least.residentKiB, gauge("process_resident_memory_bytes")>>10),
		}
	}
	return least
}
