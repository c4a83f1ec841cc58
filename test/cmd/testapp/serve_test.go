package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
)

func TestHealthCheckSatisfiesTheRealClient(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(serveHealthCheck))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	conn, err := grpc.NewClient(server.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	for service, want := range map[string]health.HealthCheckResponse_ServingStatus{
		"":           health.HealthCheckResponse_SERVING,
		"unless/off": health.HealthCheckResponse_SERVING,
		"if/off":     health.HealthCheckResponse_NOT_SERVING,
	} {
		response, err := health.NewHealthClient(conn).Check(t.Context(), &health.HealthCheckRequest{Service: service})
		if response.GetStatus() != want {
			t.Errorf("service %q: got %v, %v; want %v", service, response, err, want)
		}
	}
}
