package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/eviction"
)

// EvictionConfig says when pods and images have to make room.
type EvictionConfig = eviction.Settings

// evictionPolicy is for a configuration that has been validated.
func (c Config) evictionPolicy() eviction.Policy {
	policy, _ := eviction.NewPolicy(c.Eviction)
	return policy
}

func (p *parts) addEviction(ctx context.Context) {
	manager := eviction.New(eviction.Config{
		Policy: p.config.evictionPolicy(), StateDir: p.config.StateDir, RunDir: p.config.RunDir, LogDir: p.config.LogDir,
		Evicted: p.metrics.Evicted,
		Node:    p.node, Store: p.store, Cgroups: p.cgroups, Runtime: p.runtime, Images: p.images, Logs: p.logs, Volumes: p.volumes, Log: p.log,
	})
	manager.Observe(ctx)
	p.loops = append(p.loops, manager.Responsive)
	p.routes.HandleFunc("GET /apis/minilet.dev/v1/evictionorder", manager.ServeOrder)
	// Until then no worker would answer an eviction, and no image could be deleted to spare a pod.
	p.after(p.pods.Started(), manager.Run)
}
