package runtime

import (
	"context"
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

// callTimeout bounds every call to containerd that should end by itself. It is the kubelet's figure.
const callTimeout = 2 * time.Minute

// connect returns a client that fails at once while containerd is down and is back within half a
// second of its return. containerd's own dialler would hold each call for ten seconds.
func connect(address string) (*containerd.Client, error) {
	client, err := containerd.New(address,
		containerd.WithDefaultNamespace(containerdNamespace),
		containerd.WithDialOpts([]grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.6, MaxDelay: 500 * time.Millisecond},
				MinConnectTimeout: 10 * time.Second,
			}),
			grpc.WithChainUnaryInterceptor(boundCalls(address), syncLayers),
		}))
	if err != nil {
		return nil, fmt.Errorf("connect to containerd at %s: %w", address, err)
	}
	return client, nil
}

// boundCalls gives calls their deadline, and names the socket when nothing answers on it.
func boundCalls(address string) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		// A process may run, and a large layer may unpack, for any length of time.
		if method != "/containerd.services.tasks.v1.Tasks/Wait" && method != "/containerd.services.diff.v1.Diff/Apply" {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, callTimeout)
			defer cancel()
		}
		err := invoke(ctx, method, request, reply, conn, opts...)
		if status.Code(err) == codes.Unavailable {
			return status.Errorf(codes.Unavailable, "containerd at %s does not answer; check that it runs (%s)", address, status.Convert(err).Message())
		}
		return err
	}
}

// notFound tells whether containerd answered that there is no such thing, be it through a gRPC
// service or through the client's wrapper of one.
func notFound(err error) bool {
	return errdefs.IsNotFound(err) || status.Code(err) == codes.NotFound
}

func ignoreNotFound(err error) error {
	if notFound(err) {
		return nil
	}
	return err
}

// pause waits between two tries, and returns ctx's error if that ends first.
func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
