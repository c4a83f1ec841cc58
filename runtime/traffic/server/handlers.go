package server

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"github.com/minilet/minilet/runtime/traffic/control"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// handlers answer what comes in on the sockets.
type handlers struct {
	serving *sync.WaitGroup // the sockets that are being read
}

func newHandlers(*slog.Logger) handlers {
	return handlers{serving: new(sync.WaitGroup)}
}

func (h handlers) update(changed snapshot.Snapshot) {
}

func (h handlers) serveQueries(conn *net.UDPConn) {
}

func (h handlers) serveStreams(role control.Role, listener net.Listener) {
}

// drain comes after the sockets have been stopped.
func (h handlers) drain(ctx context.Context) {
	h.serving.Wait()
}

func (h handlers) counters() snapshot.Counters {
	return snapshot.Counters{}
}
