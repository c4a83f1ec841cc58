package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/autoscale"
	"github.com/minilet/minilet/agent/internal/ingress"
	"github.com/minilet/minilet/agent/internal/volume"
)

// addControllers runs those that nothing else waits for. The autoscalers begin when the pods have been recovered.
func (p *parts) addControllers(recovered <-chan struct{}) {
	p.always(func(ctx context.Context) { volume.SupplyDefaultClass(ctx, p.store) })
	p.always(func(ctx context.Context) { ingress.Run(ctx, p.store) })
	p.after(recovered, func(ctx context.Context) { autoscale.Run(ctx, p.store, p.usage.Summary) })
}
