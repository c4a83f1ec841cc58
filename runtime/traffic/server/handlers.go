package server

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"github.com/minilet/minilet/runtime/traffic/control"
	"github.com/minilet/minilet/runtime/traffic/dns"
	"github.com/minilet/minilet/runtime/traffic/proxy"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// handlers answer what comes in on the sockets.
type handlers struct {
	serving *sync.WaitGroup // the sockets that are being read
	names   *dns.Server
	proxy   *proxy.Proxy
}

func newHandlers(log *slog.Logger) handlers {
	return handlers{serving: new(sync.WaitGroup), names: dns.New(log), proxy: proxy.New(log)}
}

func (h handlers) update(changed snapshot.Snapshot) {
	if changed.DNS != nil {
		h.names.SetConfig(*changed.DNS)
	}
	if changed.Services != nil {
		h.names.SetServices(*changed.Services)
		h.proxy.SetServices(*changed.Services) // last, since it may wait for requests
	}
	if changed.Ingress != nil {
		h.proxy.SetIngress(*changed.Ingress)
	}
}

func (h handlers) serveQueries(conn *net.UDPConn) { h.names.ServeUDP(conn) }

func (h handlers) serveStreams(role control.Role, listener net.Listener) {
	switch role {
	case control.DNS:
		h.names.ServeTCP(listener)
	case control.HTTP:
		h.proxy.ServePlain(listener)
	case control.HTTPS:
		h.proxy.ServeTLS(listener)
	}
}

// drain comes after the sockets have been stopped.
func (h handlers) drain(ctx context.Context) {
	h.serving.Wait()
	h.proxy.Drain(ctx)
	h.names.Drain(ctx)
}

func (h handlers) counters() snapshot.Counters {
	return snapshot.Counters{DNS: h.names.Counters(), Ingress: h.proxy.Counters()}
}
