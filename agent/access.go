package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/auth"
)

func (p *parts) openAccess(context.Context) error {
	p.access = auth.New(auth.Config{Store: p.store, StateDir: p.config.StateDir, NodeName: p.config.NodeName, Log: p.log})
	p.always(p.access.Run)
	return nil
}
