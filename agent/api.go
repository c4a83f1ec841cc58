package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/api"
)

// APIConfig is how the API is served beyond its socket.
type APIConfig struct {
	Listen string // HOST:PORT for TLS; "" is none
}

func (p *parts) addAPI() error {
	p.routes.Handle("/", api.NewHandler(api.Config{
		Store: p.store, Node: backend{p.pods, p}, Version: Version(), Log: p.log, Policy: p.config.policy(), Access: p.access,
	}))
	limited := api.Limit(p.routes)
	p.tasks = append(p.tasks, func(ctx context.Context) error { return api.Serve(ctx, p.socket, p.access.Trust(limited)) })
	if p.config.API.Listen == "" {
		p.routes.Handle(api.KubeconfigRoute, api.NoKubeconfig)
		return nil
	}
	return p.addRemoteAPI(limited, p.pods.Started())
}

// addRemoteAPI serves all the socket's routes over TLS too.
func (p *parts) addRemoteAPI(routes http.Handler, recovered <-chan struct{}) error {
	authority, err := api.OpenAuthority(p.config.StateDir, p.config.NodeName)
	if err != nil {
		// Pods need no authority, and whether to replace one is for those who hold its kubeconfigs to decide.
		message := "The API is served on the socket only, until minilet is restarted: " + err.Error()
		p.store.Record(p.node.Reference(), v1.EventTypeWarning, "FailedAPIListen", message)
		p.routes.Handle(api.KubeconfigRoute, api.KubeconfigUnavailable(message))
		return nil
	}
	listener, err := p.listen(p.config.API.Listen)
	if err != nil {
		return fmt.Errorf("api-listen: %w", err)
	}
	p.routes.Handle(api.KubeconfigRoute, authority.KubeconfigHandler(p.access, func() netip.AddrPort {
		return api.ReachableAt(listener, netip.MustParseAddr(p.node.IPs()[0]))
	}))
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		// Sooner, an informer would take what has not been read yet for deleted.
		select {
		case <-recovered:
			return api.Serve(ctx, authority.Secure(listener), p.access.Guard(routes))
		case <-ctx.Done():
			return nil
		}
	})
	return nil
}

// listen opens a TCP listener that is closed with the parts.
func (p *parts) listen(address string) (net.Listener, error) {
	listener, err := api.ListenTCP(address)
	if err == nil {
		p.closeLater(listener)
	}
	return listener, err
}

// closeLater is for a listener that may never be served. Serving closes it too.
func (p *parts) closeLater(listener net.Listener) {
	p.closers = append(p.closers, func() error { _ = listener.Close(); return nil })
}
