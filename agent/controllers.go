package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/autoscale"
	"github.com/minilet/minilet/agent/internal/disruption"
	"github.com/minilet/minilet/agent/internal/podcreds"
	"github.com/minilet/minilet/agent/internal/volume"
)

// addControllers runs those that nothing else waits for. The autoscalers begin when the pods have been recovered.
func (p *parts) addControllers(recovered <-chan struct{}) {
	p.always(func(ctx context.Context) { volume.SupplyDefaultClass(ctx, p.store) })
	p.always(func(ctx context.Context) { podcreds.WarnOfTokenSecrets(ctx, p.store) })
	p.budgets = disruption.New(p.store)
	p.always(p.budgets.Run)
	p.after(recovered, func(ctx context.Context) { autoscale.Run(ctx, p.store, p.usage.Summary) })
}
