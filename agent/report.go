package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/usage"
)

func (p *parts) openUsage(context.Context) (err error) {
	p.usage, err = usage.New(usage.Config{NodeName: p.config.NodeName, StateDir: p.config.StateDir, Pods: p.store.Pods, Cgroups: p.cgroups})
	return err
}
