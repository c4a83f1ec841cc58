package runtime

import (
	"context"
	"fmt"
	"time"

	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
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
func connect(address, namespace string) (*containerd.Client, error) {
	client, err := containerd.New(address,
		containerd.WithDefaultNamespace(namespace),
		containerd.WithDialOpts([]grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.6, MaxDelay: 500 * time.Millisecond},
				MinConnectTimeout: 10 * time.Second,
			}),
			grpc.WithChainUnaryInterceptor(boundCalls(address)),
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
		if method != tasksapi.Tasks_Wait_FullMethodName && method != diffapi.Diff_Apply_FullMethodName {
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
