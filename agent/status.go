package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/status"
)

func (p *parts) statusLine() status.Line {
	return status.Line{Store: p.store, StorageFault: p.node.StorageFault}
}

func (p *parts) reportStatus(ctx context.Context) {
	p.statusLine().Run(ctx, p.log.With("socket", p.config.socket()))
}
