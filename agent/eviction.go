package agent

import (
	"context"
	"time"

	"github.com/minilet/minilet/agent/internal/eviction"
)

// EvictionConfig says when pods and images have to make room. Each map is keyed by a signal, such as memory.available.
type EvictionConfig struct {
	Hard, Soft       map[string]string // such as "500Mi", "10%" or "10% up to 2Gi"
	SoftGracePeriod  map[string]time.Duration
	MinimumReclaim   map[string]string
	MaxPodGrace      int // in seconds; negative: the pod's own
	TransitionPeriod time.Duration

	ImageGCHigh, ImageGCLow string // percent of the image file system that is in use, or "auto"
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

func (p *parts) addEviction(ctx context.Context) {
	manager := eviction.New(eviction.Config{
		Policy: p.config.Eviction.policy(), StateDir: p.config.StateDir, RunDir: p.config.RunDir, LogDir: p.config.LogDir,
		Evicted: p.metrics.Evicted,
		Node:    p.node, Store: p.store, Cgroups: p.cgroups, Runtime: p.runtime, Images: p.runtime.Images, Volumes: p.volumes, Log: p.log,
	})
	manager.Observe(ctx)
	p.loops = append(p.loops, manager.Responsive)
	p.routes.HandleFunc("GET /apis/minilet.dev/v1/evictionorder", manager.ServeOrder)
	// Until then no worker would answer an eviction, and no image could be deleted to spare a pod.
	p.after(p.pods.Started(), manager.Run)
}
