package usage

import (
	"io/fs"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/cgroups"
)

// steady is a host on which everything has used half a core since it began.
type steady struct {
	began    map[string]time.Time // by pod name or container ID
	readings int
}

func (s *steady) read(name string) (cgroups.Usage, error) {
	began, exists := s.began[name]
	if !exists {
		return cgroups.Usage{}, fs.ErrNotExist
	}
	return cgroups.Usage{CPU: time.Since(began) / 2}, nil
}

func (s *steady) HostUsage() (cgroups.Usage, error)           { s.readings++; return s.read("host") }
func (s *steady) RootUsage() (cgroups.Usage, error)           { return s.read("host") }
func (s *steady) PodUsage(pod *v1.Pod) (cgroups.Usage, error) { return s.read(pod.Name) }
func (s *steady) ContainerUsage(_ *v1.Pod, id string) (cgroups.Usage, error) {
	return s.read(id)
}

func runningPod(name, containerID string) *v1.Pod {
	now := metav1.Now()
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1.PodStatus{StartTime: &now, ContainerStatuses: []v1.ContainerStatus{
		{Name: "main", ContainerID: "containerd://" + containerID, State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: now}}},
	}}}
}

func newCollector(t *testing.T) (*Collector, *steady) {
	host := &steady{began: map[string]time.Time{"host": time.Now(), "web": time.Now()}}
	c, err := New(Config{StateDir: t.TempDir(), Pods: store.New(slog.New(slog.DiscardHandler), "node").Pods, Cgroups: host})
	if err != nil {
		t.Fatal(err)
	}
	return c, host
}

func TestRatesAreRightFromTheFirstCallAndAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, host := newCollector(t)
		c.config.Pods.Put(runningPod("vanished", "none"))
		for _, id := range []string{"first", "second"} {
			host.began[id] = time.Now()
			web := runningPod("web", id)
			web.Status.StartTime = new(metav1.NewTime(host.began["web"]))
			c.config.Pods.Put(web)
			time.Sleep(10 * time.Second)
			summary, err := c.Summary(t.Context())
			if err != nil || len(summary.Pods) != 1 {
				t.Fatalf("got %+v, %v", summary, err)
			}
			pod := summary.Pods[0]
			for what, rate := range map[string]*uint64{"node": summary.Node.CPU.UsageNanoCores, "pod": pod.CPU.UsageNanoCores, "container": pod.Containers[0].CPU.UsageNanoCores} {
				if *rate != 5e8 {
					t.Errorf("in the %s run the %s uses %d nanocores, want half a core", id, what, *rate)
				}
			}
		}
	})
}

func TestNothingIsMeasuredUnaskedAndACrowdSharesOneMeasurement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, host := newCollector(t)
		time.Sleep(time.Hour)
		var crowd sync.WaitGroup
		for range 50 {
			crowd.Go(func() {
				if _, err := c.Summary(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		crowd.Wait()
		time.Sleep(time.Hour)
		if host.readings != 2 {
			t.Errorf("%d readings, want the two that a rate needs", host.readings)
		}
	})
}
