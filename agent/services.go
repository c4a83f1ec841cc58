package agent

import (
	"context"
	"errors"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/manifest"
	"github.com/minilet/minilet/agent/internal/service"
	"github.com/minilet/minilet/agent/internal/store"
)

func (c Config) validateServiceCIDR() error {
	switch cidr := c.ServiceCIDR; {
	case !cidr.Addr().Is4() || cidr.Bits() < 8 || cidr.Bits() > 30:
		return errors.New("service-cidr: must be an IPv4 range between /8 and /30, such as 10.86.0.0/16")
	case cidr.Overlaps(c.PodCIDR):
		return errors.New("service-cidr: must not overlap pod-cidr")
	default:
		return nil
	}
}

func (p *parts) openServices(context.Context) (err error) {
	p.services, err = service.Open(service.Config{
		CIDR: p.config.ServiceCIDR, StateDir: p.config.StateDir,
		NodeIP: func() netip.Addr {
			address, _ := netip.ParseAddr(p.node.IPs()[0])
			return address
		},
		Serves:       func(pod *v1.Pod) bool { return !store.FromCluster(pod) },
		RewriteHosts: func(pod *v1.Pod) error { return p.runtime.RewriteHosts(pod) }, // the runtime is opened later
		Store:        p.store, Log: p.log,
	})
	if err == nil {
		p.always(p.services.Run)
		p.loops = append(p.loops, p.services.Responsive)
	}
	return err
}

func (p *parts) applyService(change manifest.Change) {
	if declared, ok := change.Object.(*v1.Service); ok {
		p.services.Declare(declared)
	} else {
		p.services.Withdraw(types.NamespacedName{Namespace: change.Key.Namespace, Name: change.Key.Name})
	}
}
