package runtime

import (
	"context"
	"time"

	"google.golang.org/grpc"
)

const (
	// A containerd that dies or returns changes the connection's state at once. Only one that hangs has to be asked.
	healthEvery   = 20 * time.Second
	healthTimeout = 10 * time.Second
)

// WatchHealth calls report with containerd's version, or with why it does not answer, now and whenever that may have
// changed, until ctx ends.
func (r *Runtime) WatchHealth(ctx context.Context, report func(version string, fault error)) {
	connection, _ := r.client.Conn().(*grpc.ClientConn) // what rpc.Connect makes
	for {
		state := connection.GetState()
		asking, cancel := context.WithTimeout(ctx, healthTimeout)
		version, err := r.Version(asking)
		if cancel(); ctx.Err() != nil {
			return
		}
		report(version, err)
		waiting, cancel := context.WithTimeout(ctx, min(healthEvery, r.cfg.RequestTimeout))
		connection.WaitForStateChange(waiting, state)
		cancel()
	}
}
