// Package rpc connects to containerd. Every call on the connection is in minilet's namespace, has a deadline, and names
// the socket if nothing answers there. Unpacked layers are on the disk before the call returns.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// Namespace holds minilet's images and containers, and nothing else.
const Namespace = "minilet"

// DefaultTimeout is the kubelet's limit on a call.
const DefaultTimeout = 2 * time.Minute

// ValidateTimeout checks the flag that gives Connect its timeout.
func ValidateTimeout(timeout time.Duration) error {
	if timeout < time.Second {
		return errors.New("runtime-request-timeout: must be at least 1s")
	}
	return nil
}

// Connect returns a client that fails at once while containerd is down and is back within half a
// second of its return. containerd's own dialler would hold each call for ten seconds. timeout bounds every call that
// should end by itself.
func Connect(address string, timeout time.Duration) (*containerd.Client, error) {
	client, err := containerd.New(address,
		containerd.WithDefaultNamespace(Namespace),
		containerd.WithDialOpts([]grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.6, MaxDelay: 500 * time.Millisecond},
				MinConnectTimeout: 10 * time.Second,
			}),
			grpc.WithChainUnaryInterceptor(boundCalls(address, timeout), syncLayers),
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to containerd at %s: %w", address, err)
	}
	return client, nil
}

// boundCalls gives calls their deadline, and names the socket when nothing answers on it.
func boundCalls(address string, timeout time.Duration) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		// A process may run, and a large layer may unpack, for any length of time.
		if method != "/containerd.services.tasks.v1.Tasks/Wait" && method != "/containerd.services.diff.v1.Diff/Apply" {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		err := invoke(ctx, method, request, reply, conn, opts...)
		if status.Code(err) == codes.Unavailable {
			return status.Errorf(codes.Unavailable, "containerd at %s does not answer; check that it runs (%s)", address, status.Convert(err).Message())
		}
		return err
	}
}

// NotFound tells whether containerd answered that there is no such thing, be it through a gRPC
// service or through the client's wrapper of one.
func NotFound(err error) bool {
	return errdefs.IsNotFound(err) || status.Code(err) == codes.NotFound
}

// IgnoreNotFound returns nil in place of an error for which NotFound is true.
func IgnoreNotFound(err error) error {
	if NotFound(err) {
		return nil
	}
	return err
}

// DeleteNamespace deletes Namespace, unless somebody else keeps things in it.
func DeleteNamespace(ctx context.Context, client *containerd.Client) error {
	err := client.NamespaceService().Delete(ctx, Namespace)
	if IgnoreNotFound(err) != nil && !errdefs.IsFailedPrecondition(err) {
		return fmt.Errorf("delete containerd's namespace %s: %w", Namespace, err)
	}
	return nil
}
