package eviction

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/heartbeat"
)

// slowGauge takes its time over each reading, and then has none.
type slowGauge struct{ delay time.Duration }

func (g slowGauge) sample(ctx context.Context) (sample, error) {
	select {
	case <-time.After(g.delay):
	case <-ctx.Done():
	}
	return nil, context.DeadlineExceeded
}

func (g slowGauge) usageOf(ctx context.Context, _ *v1.Pod) (podUsage, error) {
	_, err := g.sample(ctx)
	return nil, err
}

// hangsWithin says whether the manager is ever found to hang, on synctest's clock.
func hangsWithin(m *Manager, span time.Duration) bool {
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
		if m.Responsive() != nil {
			return true
		}
	}
	return false
}

func TestMonitorThatHangsIsToldFromOneThatWaitsForContainerd(t *testing.T) {
	for name, test := range map[string]struct {
		of    func(*Manager) *monitor
		delay time.Duration
		hung  bool
	}{
		"idle":            {func(m *Manager) *monitor { return m.memory }, 0, false},
		"memory":          {func(m *Manager) *monitor { return m.memory }, 2 * heartbeat.Timeout, true},
		"PIDs":            {func(m *Manager) *monitor { return m.pids }, 2 * heartbeat.Timeout, true},
		"disk":            {func(m *Manager) *monitor { return m.disk }, time.Hour, true},
		"hung containerd": {func(m *Manager) *monitor { return m.disk }, workTimeout + 2*askTimeout, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := New(Config{Log: slog.New(slog.DiscardHandler)})
			resource := test.of(m)
			resource.gauge, resource.alarms = slowGauge{test.delay}, []*alarm{{}}
			go resource.run(t.Context())
			if hung := hangsWithin(m, 10*time.Minute); hung != test.hung {
				t.Errorf("%s: taken for hung: %t", name, hung)
			}
		})
	}
}

func TestWeighingManyPodsWhileContainerdHangsIsNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(Config{Log: slog.New(slog.DiscardHandler)})
		m.disk.gauge = slowGauge{workTimeout}
		m.disk.heartbeat.Work()
		go m.disk.usageOf(t.Context(), []*v1.Pod{{}, {}, {}, {}, {}})
		if hangsWithin(m, 5*workTimeout) {
			t.Error(m.Responsive())
		}
	})
}
