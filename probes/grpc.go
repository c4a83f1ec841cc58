package probes

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func grpcCheck(action *v1.GRPCAction, target Target) (check, error) {
	if action.Mode != nil {
		return nil, errors.New("grpc.mode is not supported")
	}
	address, err := target.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return nil, err
	}
	request := &health.HealthCheckRequest{}
	if action.Service != nil {
		request.Service = *action.Service
	}
	return func(ctx context.Context) (result, error) {
		conn, err := grpc.NewClient("passthrough:///"+address,
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithUserAgent(probeAgent),
			grpc.WithNoProxy(),
			grpc.WithContextDialer(dial),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxOutput)),
			grpc.WithMaxHeaderListSize(maxOutput),
		)
		if err != nil {
			return result{}, err
		}
		defer conn.Close()
		answer, err := health.NewHealthClient(conn).Check(ctx, request)
		return result{failure: grpcFailure(address, answer.GetStatus(), err)}, nil
	}, nil
}

func grpcFailure(address string, serving health.HealthCheckResponse_ServingStatus, err error) string {
	switch code := status.Code(err); {
	case code == codes.Unimplemented:
		return address + " does not implement grpc.health.v1.Health"
	case code == codes.DeadlineExceeded:
		return "timeout: " + address + " did not answer the health check"
	case err != nil:
		return fmt.Sprintf("health check of %s failed: %v", address, err)
	case serving != health.HealthCheckResponse_SERVING:
		return fmt.Sprintf("service unhealthy (responded with %q)", serving)
	}
	return ""
}
