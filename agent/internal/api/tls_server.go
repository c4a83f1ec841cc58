package api

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"golang.org/x/sync/errgroup"

	"github.com/minilet/minilet/agent/internal/auth"
)

// TLSServer serves the API beyond the socket: to clients such as kubectl, and to pods.
//
// If its authority cannot be read or made, it serves nothing and says why. Pods run without one, and whether to replace
// it is for those who hold its kubeconfigs to decide.
type TLSServer struct {
	authority *Authority
	fault     error
	pods      *movingListener
	clients   net.Listener
}

// OpenTLS reads the authority, or makes it at the first start.
func OpenTLS(stateDir, nodeName, clusterDomain string) *TLSServer {
	s := &TLSServer{pods: newMovingListener()}
	s.authority, s.fault = openAuthority(stateDir, nodeName,
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc."+clusterDomain)
	return s
}

// RootCA is the certificate that clients trust, or nil.
func (s *TLSServer) RootCA() []byte {
	if s.fault != nil {
		return nil
	}
	return s.authority.Certificate()
}

// ListenForPods moves the pods' listener to an address, and returns its port.
func (s *TLSServer) ListenForPods(address netip.Addr) (port uint16, err error) {
	if s.fault != nil {
		return 0, s.fault
	}
	return s.pods.MoveTo(address)
}

// ClientConfig is how clients reach a TLSServer.
type ClientConfig struct {
	Address string // HOST:PORT; "" is loopback, on DefaultPort if that is free
	Access  *auth.Access
	NodeIP  func() netip.Addr
	Warn    func(reason, message string)
}

// ListenForClients returns the handler for KubeconfigRoute.
func (s *TLSServer) ListenForClients(config ClientConfig) (kubeconfig http.Handler, err error) {
	if s.fault != nil {
		message := "The API is served on the socket only, until minilet is restarted: " + s.fault.Error()
		config.Warn("FailedAPIListen", message)
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, message, http.StatusServiceUnavailable) }), nil
	}
	if s.clients, err = config.listen(); err != nil {
		return nil, fmt.Errorf("api-listen: %w", err)
	}
	return s.authority.kubeconfigHandler(config.Access, func() netip.AddrPort { return reachableAt(s.clients, config.NodeIP()) }), nil
}

func (c ClientConfig) listen() (net.Listener, error) {
	if c.Address != "" {
		return ListenTCP(c.Address)
	}
	listener, err := listenOnAnyPort(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err != nil {
		return nil, err
	}
	if port := addressOf(listener).Port(); port != DefaultPort {
		c.Warn("APIPortTaken", fmt.Sprintf(
			"Another program has port %d, so until minilet is restarted kubectl needs a new kubeconfig, for port %d. Set api-listen to a free port.", DefaultPort, port))
	}
	return listener, nil
}

// Serve answers from when recovered is closed until ctx ends. Sooner, an informer would take what has not been read yet for deleted.
func (s *TLSServer) Serve(ctx context.Context, recovered <-chan struct{}, guarded http.Handler) error {
	if s.fault != nil {
		return nil
	}
	select {
	case <-recovered:
	case <-ctx.Done():
		return nil
	}
	servers, ctx := errgroup.WithContext(ctx)
	servers.Go(func() error { return Serve(ctx, s.authority.Secure(s.clients), guarded) })
	servers.Go(func() error { return s.authority.servePods(ctx, s.pods, guarded) })
	return servers.Wait()
}

// Close is for listeners that have never been served. Serving closes them too.
func (s *TLSServer) Close() {
	if _ = s.pods.Close(); s.clients != nil {
		_ = s.clients.Close()
	}
}
