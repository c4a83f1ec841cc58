package agent

import (
	"cmp"
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/service"
	"github.com/minilet/minilet/agent/internal/store"
)

func (c Config) validateServiceCIDR() error {
	switch cidr := c.ServiceCIDR; {
	case !cidr.IsValid(): // it is chosen
		return nil
	case !cidr.Addr().Is4() || cidr.Bits() < 8 || cidr.Bits() > 30:
		return errors.New("service-cidr: must be an IPv4 range between /8 and /30, such as 10.86.0.0/16")
	case cidr.Overlaps(c.PodCIDR):
		return errors.New("service-cidr: must not overlap pod-cidr")
	default:
		return nil
	}
}

func (p *parts) openServices(context.Context) error {
	p.services = service.New(service.Config{
		CIDR: p.network.ranges.Services.CIDR, Domain: cmp.Or(p.config.Cluster.Domain, "cluster.local"),
		NodeIP:       p.node.IP,
		Serves:       func(pod *v1.Pod) bool { return !store.FromCluster(pod) },
		RewriteHosts: func(pod *v1.Pod) error { return p.runtime.RewriteHosts(pod) }, // the runtime is opened later
		Store:        p.store, Log: p.log,
	})
	p.always(p.services.Run)
	p.always(p.services.RestoreRules)
	p.loops = append(p.loops, p.services.Responsive)
	return nil
}
