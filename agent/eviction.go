package agent

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/eviction"
	"github.com/minilet/minilet/agent/internal/manifest"
)

// EvictionConfig says when pods and images have to make room. Each map is keyed by a signal, such as memory.available.
type EvictionConfig struct {
	Hard, Soft       map[string]string // quantities or percentages
	SoftGracePeriod  map[string]time.Duration
	MinimumReclaim   map[string]string
	MaxPodGrace      int // in seconds; negative: the pod's own
	TransitionPeriod time.Duration

	ImageGCHigh, ImageGCLow int // percent of the image file system that is in use
	ImageMinimumAge         time.Duration
}

func (c EvictionConfig) validate() error {
	_, err := eviction.NewPolicy(eviction.Settings(c))
	return err
}

// policy is for a configuration that has been validated.
func (c EvictionConfig) policy() eviction.Policy {
	policy, _ := eviction.NewPolicy(eviction.Settings(c))
	return policy
}

func (p *parts) addEviction(ctx context.Context, source *directorySource) {
	manager := eviction.New(eviction.Config{
		Policy: p.config.Eviction.policy(), StateDir: p.config.StateDir, LogDir: p.config.LogDir,
		Declared: func() ([]*v1.PodSpec, bool) {
			known := source.complete.Load()
			return p.declared.list(), known
		},
		Evicted: p.metrics.Evicted,
		Node:    p.node, Store: p.store, Cgroups: p.cgroups, Runtime: p.runtime, Volumes: p.volumes, Log: p.log,
	})
	manager.Observe(ctx)
	p.loops = append(p.loops, manager.Responsive)
	p.routes.HandleFunc("GET /apis/minilet.dev/v1/evictionorder", manager.ServeOrder)
	// Until then no worker would answer an eviction, and no image could be deleted to spare a pod.
	p.after(source.read, manager.Run)
}

// declaredPods are the manifests' pods and pod templates. The store shows a pod only once its predecessor has gone, and a
// workload only once it is saved, which a full disk prevents.
type declaredPods struct {
	mu    sync.Mutex
	byKey map[manifest.Key]*v1.PodSpec
}

// tracking notes each update's pods before it passes the update on.
func (d *declaredPods) tracking(apply func(manifest.Update)) func(manifest.Update) {
	return func(update manifest.Update) {
		d.mu.Lock()
		if d.byKey == nil {
			d.byKey = map[manifest.Key]*v1.PodSpec{}
		}
		for _, change := range update.Changes {
			if spec, _ := manifest.PodsOf(change.Object); spec != nil {
				d.byKey[change.Key] = spec
			} else {
				delete(d.byKey, change.Key)
			}
		}
		d.mu.Unlock()
		apply(update)
	}
}

func (d *declaredPods) list() []*v1.PodSpec {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.byKey))
}
