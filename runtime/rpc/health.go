package rpc

import (
	"context"
	"fmt"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"google.golang.org/grpc"

	"github.com/minilet/minilet/runtime/poll"
)

const (
	// A containerd that dies or returns changes the connection's state at once. Only one that hangs has to be asked.
	healthEvery   = 20 * time.Second
	healthTimeout = 10 * time.Second
)

// WatchHealth calls report with containerd's version, or with why it does not answer, now and whenever that may have
// changed, until ctx ends.
func WatchHealth(ctx context.Context, client *containerd.Client, callTimeout time.Duration, report func(version string, fault error)) {
	connection, _ := client.Conn().(*grpc.ClientConn) // what Connect makes
	for {
		state := connection.GetState()
		asking, cancel := context.WithTimeout(ctx, healthTimeout)
		version, err := Version(asking, client)
		if cancel(); ctx.Err() != nil {
			return
		}
		report(version, err)
		waiting, cancel := context.WithTimeout(ctx, poll.Align(min(healthEvery, callTimeout)))
		connection.WaitForStateChange(waiting, state)
		cancel()
	}
}

// Version returns containerd's version, and so tells whether it answers.
func Version(ctx context.Context, client *containerd.Client) (string, error) {
	version, err := client.Version(ctx)
	if err != nil {
		return "", fmt.Errorf("ask for containerd's version: %w", err)
	}
	return version.Version, nil
}
