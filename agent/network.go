package agent

import (
	"context"
	"errors"
	"net/netip"

	"github.com/minilet/minilet/agent/internal/cidrs"
	"github.com/minilet/minilet/agent/internal/cluster"
	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/agent/internal/hostsync"
	"github.com/minilet/minilet/agent/internal/legacy"
	"github.com/minilet/minilet/agent/internal/service"
)

// networkPlan is the host's network, and the node's ranges on it.
type networkPlan struct {
	host             hostnet.Host
	previous, ranges cidrs.Ranges
}

// planNetwork works out the ranges that an agent would start with. It changes nothing.
func (c Config) planNetwork(clusterIPs []netip.Addr) (plan networkPlan, err error) {
	if plan.host, err = hostnet.Read(); err != nil {
		return plan, err
	}
	if plan.previous, err = cidrs.Load(c.StateDir, plan.host, clusterIPs); err != nil {
		return plan, err
	}
	plan.ranges = cidrs.Choose(plan.host, c.cidrSettings(), plan.previous)
	return plan, nil
}

func (c Config) cidrSettings() cidrs.Settings {
	joined := c.Cluster.Kubeconfig != "" && cluster.HasPodCIDR(c.StateDir)
	return cidrs.Settings{Pods: c.PodCIDR, Services: c.ServiceCIDR, Cluster: c.Cluster.CIDR, PodsElsewhere: joined || c.CNIConfDir != ""}
}

// checkRanges refuses a configured range that collides, before anything is touched.
func (c Config) checkRanges() error {
	plan, err := c.planNetwork(legacy.ClusterIPs(c.StateDir))
	return errors.Join(err, plan.ranges.Refusal())
}

// rangesInUse leaves out the pods' range where they get their addresses elsewhere.
func (c Config) rangesInUse() ([]cidrs.NamedRange, error) {
	plan, err := c.planNetwork(legacy.ClusterIPs(c.StateDir))
	if c.cidrSettings().PodsElsewhere {
		return plan.ranges.Named()[1:], err
	}
	return plan.ranges.Named(), err
}

func (p *parts) openNetwork(context.Context) (err error) {
	p.network, err = p.config.planNetwork(service.ClusterIPs(p.store))
	return err
}

// followNetwork keeps the ranges, the node's address, and the pods' MTU and resolvers in line with the host.
func (p *parts) followNetwork() {
	p.log.Info("Address ranges", "pods", p.network.ranges.Pods.CIDR, "services", p.network.ranges.Services.CIDR)
	follower := &hostsync.Follower{
		StateDir: p.config.StateDir, Settings: p.config.cidrSettings, Ranges: p.network.previous,
		Store: p.store, Node: p.node, Pods: p.pods, Services: p.services, Runtime: p.runtime, Log: p.log,
	}
	_ = follower.Apply(p.network.host) // before any pod starts; Watch reports what fails, and tries again
	p.tasks = append(p.tasks, func(ctx context.Context) error { return hostnet.Watch(ctx, p.log, follower.Apply) })
	p.runtime.AdoptSandboxes(p.store.Pods.List(""))
	p.always(p.runtime.FollowResolvConf)
}
