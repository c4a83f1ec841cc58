package server

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"github.com/minilet/minilet/runtime/traffic/control"
	"github.com/minilet/minilet/runtime/traffic/proxy"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// handlers answer what comes in on the sockets.
type handlers struct {
	serving *sync.WaitGroup // the sockets that are being read
	proxy   *proxy.Proxy
}

func newHandlers(log *slog.Logger) handlers {
	return handlers{serving: new(sync.WaitGroup), proxy: proxy.New(log)}
}

func (h handlers) update(changed snapshot.Snapshot) {
	if changed.Services != nil {
		h.proxy.SetServices(*changed.Services)
	}
	if changed.Ingress != nil {
		h.proxy.SetIngress(*changed.Ingress)
	}
}

func (h handlers) serveQueries(conn *net.UDPConn) {
}

func (h handlers) serveStreams(role control.Role, listener net.Listener) {
	switch role {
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
}

func (h handlers) counters() snapshot.Counters {
	return snapshot.Counters{Ingress: h.proxy.Counters()}
}
