package metrics

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/probes"
)

func newMetrics() *Metrics {
	log := slog.New(slog.DiscardHandler)
	return New(Config{Store: store.New(log, "node"), Log: log, Usage: func() (*stats.Summary, error) { return nil, errors.New("no cgroups") }})
}

func expectLines(t *testing.T, m *Metrics, lines ...string) {
	t.Helper()
	page := httptest.NewRecorder()
	m.All.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range lines {
		if !strings.Contains(page.Body.String(), "\n"+line+"\n") {
			t.Errorf("no line %q in:\n%s", line, page.Body)
		}
	}
}

func TestOnlyAPodThatStartsIsTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, admitted := newMetrics(), metav1.Now()
		go m.Run(t.Context())
		synctest.Wait()
		put := func(name string, phase v1.PodPhase, state v1.ContainerState) {
			m.store.Pods.Put(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1.PodStatus{
				Phase: phase, StartTime: &admitted, ContainerStatuses: []v1.ContainerStatus{{Name: "main", State: state}},
			}})
		}
		running := v1.ContainerState{Running: &v1.ContainerStateRunning{}}
		put("recovered", v1.PodRunning, running)
		put("new", v1.PodPending, v1.ContainerState{})
		put("stillborn", v1.PodPending, v1.ContainerState{})
		time.Sleep(2 * time.Second)
		put("new", v1.PodRunning, running)
		put("new", v1.PodSucceeded, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}})
		put("stillborn", v1.PodFailed, v1.ContainerState{})
		synctest.Wait()
		expectLines(t, m, "minilet_pod_start_duration_seconds_count 1", "minilet_pod_start_duration_seconds_sum 2", `minilet_pods{phase="Failed"} 1`)
	})
}

func TestProbeCountsOutliveARestartButNotThePod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMetrics()
		go m.Run(t.Context())
		synctest.Wait()
		m.store.Pods.Put(&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "1"}})
		for range 2 {
			m.ProbeCounter("1", "main", "Liveness")(probes.Failing)
		}
		expectLines(t, m, `prober_probe_total{container="main",namespace="shop",pod="web",pod_uid="1",probe_type="Liveness",result="failed"} 2`)
		m.store.Pods.Delete("shop", "web")
		synctest.Wait()
		if len(m.probes.byPod) != 0 {
			t.Errorf("still held: %v", m.probes.byPod)
		}
	})
}

func TestCountersAreServedWhileUsageCannotBeMeasured(t *testing.T) {
	m := newMetrics()
	m.Evicted("memory.available")
	m.Reported(false)
	expectLines(t, m, "resource_scrape_error 1", `minilet_evictions_total{eviction_signal="memory.available"} 1`,
		`minilet_reports_total{result="failed"} 1`, "minilet_report_last_success_timestamp_seconds 0")
}
