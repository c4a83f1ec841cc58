package agent

import (
	"context"

	"github.com/minilet/minilet/runtime/traffic"
)

func (p *parts) openTraffic(ctx context.Context) (err error) {
	if p.traffic, err = traffic.Open(ctx, traffic.Config{RunDir: p.config.RunDir, Log: p.log}); err != nil {
		return err
	}
	p.always(p.traffic.Run)
	p.closers = append(p.closers, func() error {
		if p.podsStopped {
			return p.traffic.Purge(context.Background())
		}
		p.traffic.Detach()
		return nil
	})
	return nil
}
