package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/auth"
)

func (p *parts) openAccess(context.Context) error {
	p.access = auth.New(auth.Config{Store: p.store, StateDir: p.config.StateDir, NodeName: p.config.NodeName, Log: p.log})
	p.always(p.access.Run)
	p.authority, p.authorityErr = api.OpenAuthority(p.config.StateDir, p.config.NodeName)
	return nil
}
