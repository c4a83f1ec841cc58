package agent

import (
	"context"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/cgroups"
)

func (p *parts) openNode(ctx context.Context) (err error) {
	c := p.config
	p.cgroups, err = cgroups.Open(ctx, cgroups.Config{Root: c.CgroupRoot, Driver: c.CgroupDriver, PodMaxPids: c.PodMaxPids, Log: p.log})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.cgroups.Close)
	p.node, err = node.New(ctx, node.Config{
		Name: c.NodeName, Version: Version(), IP: c.NodeIP,
		MaxPods: c.MaxPods, Reserved: c.SystemReserved, StateDir: c.StateDir,
		Store: p.store, Cgroups: p.cgroups, Log: p.log,
	})
	return err
}
