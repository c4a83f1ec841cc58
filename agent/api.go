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
	Listen string // HOST:PORT for TLS; "" is loopback, on api.DefaultPort if that is free
}

func (p *parts) addAPI() error {
	p.routes.Handle("/", api.NewHandler(api.Config{
		Store: p.store, Node: backend{p.pods, p}, Version: Version(), Log: p.log, Policy: p.config.policy(), Access: p.access,
		Budgets: p.budgets,
	}))
	limited := api.Limit(p.routes)
	p.tasks = append(p.tasks, func(ctx context.Context) error { return api.Serve(ctx, p.socket, p.access.Trust(limited)) })
	if p.authority == nil {
		// Pods need no authority, and whether to replace one is for those who hold its kubeconfigs to decide.
		message := "The API is served on the socket only, until minilet is restarted: " + p.authorityErr.Error()
		p.store.Record(p.node.Reference(), v1.EventTypeWarning, "FailedAPIListen", message)
		p.routes.Handle(api.KubeconfigRoute, api.KubeconfigUnavailable(message))
		return nil
	}
	return p.addTLSAPI(p.access.Guard(limited))
}

// addTLSAPI serves all the socket's routes over TLS too: to clients such as kubectl, and to pods.
func (p *parts) addTLSAPI(guarded http.Handler) error {
	listener, err := p.listenForClients()
	if err != nil {
		return fmt.Errorf("api-listen: %w", err)
	}
	p.routes.Handle(api.KubeconfigRoute, p.authority.KubeconfigHandler(p.access, func() netip.AddrPort {
		return api.ReachableAt(listener, netip.MustParseAddr(p.node.IPs()[0]))
	}))
	p.onceRecovered(func(ctx context.Context) error { return api.Serve(ctx, p.authority.Secure(listener), guarded) })
	p.onceRecovered(func(ctx context.Context) error { return p.authority.ServePods(ctx, p.podListener, guarded) })
	return nil
}

// onceRecovered adds a task that serves the API. Sooner, an informer would take what has not been read yet for deleted.
func (p *parts) onceRecovered(serve func(context.Context) error) {
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		select {
		case <-p.pods.Started():
			return serve(ctx)
		case <-ctx.Done():
			return nil
		}
	})
}

func (p *parts) listenForClients() (net.Listener, error) {
	if p.config.API.Listen != "" {
		return p.listen(p.config.API.Listen)
	}
	listener, err := api.ListenOnAnyPort(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err != nil {
		return nil, err
	}
	p.closeLater(listener)
	if port := api.AddressOf(listener).Port(); port != api.DefaultPort {
		p.store.Record(p.node.Reference(), v1.EventTypeWarning, "APIPortTaken", fmt.Sprintf(
			"Another program has port %d, so until minilet is restarted kubectl needs a new kubeconfig, for port %d. Set api-listen to a free port.", api.DefaultPort, port))
	}
	return listener, nil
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
