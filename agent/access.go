package agent

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/auth"
	"github.com/minilet/minilet/agent/internal/podcreds"
)

func (p *parts) openAccess(context.Context) error {
	p.access = auth.New(auth.Config{Store: p.store, StateDir: p.config.StateDir, NodeName: p.config.NodeName, Log: p.log})
	p.always(p.access.Run)
	p.authority, p.authorityErr = api.OpenAuthority(p.config.StateDir, p.config.NodeName,
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+p.config.domain())
	p.podListener = api.NewMovingListener()
	p.closeLater(p.podListener)

	config := podcreds.Config{
		Store: p.store, Issue: p.access.PodToken,
		Refresh: func(pod types.NamespacedName) { p.pods.RefreshPod(pod) }, // they are opened later
	}
	if p.authority != nil {
		config.RootCA = p.authority.Certificate()
	}
	p.credentials = podcreds.New(config)
	p.always(p.credentials.Run)
	return nil
}

func (p *parts) listenForPods(address netip.Addr) (port uint16, err error) {
	if p.authority == nil {
		return 0, p.authorityErr
	}
	return p.podListener.MoveTo(address)
}
