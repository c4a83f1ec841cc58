package agent

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/cgroups"
)

// NodeConfig is what pods can ask of this node, beside its hardware.
type NodeConfig struct {
	Labels            map[string]string
	Taints            []v1.Taint
	ExtendedResources v1.ResourceList
}

func (c NodeConfig) validate() error {
	return slices.Concat(
		node.ValidateLabels(c.Labels, field.NewPath("node-labels")),
		node.ValidateTaints(c.Taints, field.NewPath("register-with-taints")),
		node.ValidateExtendedResources(c.ExtendedResources, field.NewPath("extended-resources")),
	).ToAggregate()
}

func (p *parts) openNode(ctx context.Context) (err error) {
	c := p.config
	p.cgroups, err = cgroups.Open(ctx, cgroups.Config{Root: c.CgroupRoot, Driver: c.CgroupDriver, PodMaxPids: c.PodMaxPids, Log: p.log})
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.cgroups.Close)
	p.node, err = node.New(ctx, node.Config{
		Name: c.NodeName, Version: Version(), IP: c.NodeIP, Host: p.network.host, Labels: c.Node.Labels, Taints: c.Node.Taints,
		MaxPods: c.MaxPods, Extended: c.Node.ExtendedResources, Reserved: c.SystemReserved, Withheld: c.Eviction.policy().Withheld, StateDir: c.StateDir,
		CheckAllowed: c.policy().CheckAllowed, Store: p.store, Cgroups: p.cgroups, Log: p.log,
	})
	return err
}

// followNode keeps the node's address, hugepages and readiness up to date.
func (p *parts) followNode() {
	p.followNetwork()
	p.always(p.node.Run)
	p.always(func(ctx context.Context) { p.runtime.WatchHealth(ctx, p.node.SetRuntime) })
}
