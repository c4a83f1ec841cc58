package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"syscall"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/api"
)

// APIConfig is how the API is served beyond its socket.
type APIConfig struct {
	Listen string // HOST:PORT for TLS; "" is none
}

func (c APIConfig) validate() error {
	if _, _, err := net.SplitHostPort(c.Listen); c.Listen != "" && err != nil {
		return fmt.Errorf("api-listen: must be such as 127.0.0.1:6443, or :6443 for every address: %w", err)
	}
	return nil
}

func (p *parts) addAPI(source *directorySource) error {
	p.routes.Handle("/", api.NewHandler(api.Config{Store: p.store, Node: backend{p.pods, source}, Version: Version(), Log: p.log}))
	p.tasks = append(p.tasks, func(ctx context.Context) error { return api.Serve(ctx, p.socket, p.routes) })
	if p.config.API.Listen == "" {
		p.routes.Handle(api.KubeconfigRoute, api.NoKubeconfig)
		return nil
	}
	return p.addRemoteAPI(source.read)
}

// addRemoteAPI serves all the socket's routes over TLS too.
func (p *parts) addRemoteAPI(recovered <-chan struct{}) error {
	authority, err := api.OpenAuthority(p.config.StateDir, p.config.NodeName)
	if err != nil {
		// Pods need no authority, and whether to replace one is for those who hold its kubeconfigs to decide.
		message := "The API is served on the socket only, until minilet is restarted: " + err.Error()
		p.store.Record(p.node.Reference(), v1.EventTypeWarning, "FailedAPIListen", message)
		p.routes.HandleFunc(api.KubeconfigRoute, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, message, http.StatusServiceUnavailable)
		})
		return nil
	}
	// Bound even if no interface has the address yet, or a late DHCP lease would keep every pod from starting.
	early := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		err := socket.Control(func(fd uintptr) { optionErr = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1) })
		return errors.Join(err, optionErr)
	}}
	listener, err := early.Listen(context.Background(), "tcp", p.config.API.Listen)
	if err != nil {
		return fmt.Errorf("api-listen: %w", err)
	}
	p.closers = append(p.closers, func() error { _ = listener.Close(); return nil }) // serving closes it too
	p.routes.Handle(api.KubeconfigRoute, authority.KubeconfigHandler(func() netip.AddrPort { return p.reachableAt(listener) }))
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		// Sooner, an informer would take what has not been read yet for deleted.
		select {
		case <-recovered:
			return api.Serve(ctx, authority.Guard(listener), p.routes)
		case <-ctx.Done():
			return nil
		}
	})
	return nil
}

// reachableAt is a listener's address or, if it has them all, the node's.
func (p *parts) reachableAt(listener net.Listener) netip.AddrPort {
	bound := netip.MustParseAddrPort(listener.Addr().String())
	if !bound.Addr().IsUnspecified() {
		return bound
	}
	ips := append(slices.Clone(p.node.IPs()), "127.0.0.1")
	return netip.AddrPortFrom(netip.MustParseAddr(ips[0]), bound.Port())
}
