package agent

import (
	"context"
	"net/netip"

	"github.com/minilet/minilet/agent/internal/ingress"
)

func (p *parts) openIngress(context.Context) error {
	p.ingress = ingress.New(ingress.Config{
		Classes: p.config.IngressClasses, StateDir: p.config.StateDir,
		NodeIPs: func() []netip.Addr { return p.node.Addresses() },
		Traffic: p.traffic, Store: p.store, Log: p.log,
	})
	p.closers = append(p.closers, func() error {
		if p.podsStopped {
			return ingress.CloseFirewall()
		}
		return nil
	})
	return nil
}

// addIngress leaves the proxy as it is until the pods have been recovered: one of them may have its ports.
func (p *parts) addIngress(recovered <-chan struct{}) {
	p.always(func(ctx context.Context) { ingress.Classes(p.config.IngressClasses).Supply(ctx, p.store) })
	p.after(recovered, p.ingress.Run)
}
