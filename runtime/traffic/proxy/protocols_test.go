package proxy

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

func TestEachSideHasItsOwnProtocol(t *testing.T) {
	plain, secure := backend(t, echo), httptest.NewTLSServer(http.HandlerFunc(echo))
	defer secure.Close()
	for protocol, want := range map[snapshot.BackendProtocol]string{snapshot.HTTP: "HTTP/1.1 false", snapshot.H2C: "HTTP/2.0 false", snapshot.HTTPS: "HTTP/1.1 true"} {
		f := start(t, plain)
		if f.route(func(r *snapshot.Route) { r.Backend.Protocol = protocol }); protocol == snapshot.HTTPS {
			f.leadTo(secure.Listener.Addr())
		}
		for i, url := range f.bothSchemes() {
			got := f.get(url)
			if s := got.seen(t); fmt.Sprint(s.Proto, " ", s.TLS) != want || got.ProtoMajor != i+1 {
				t.Errorf("%q: a client of %s has %s, and the backend %s with TLS %t", protocol, url, got.Proto, s.Proto, s.TLS)
			}
		}
	}
}

func grpcBackend(t *testing.T, state *health.Server, options ...grpc.ServerOption) net.Addr {
	server, listener := grpc.NewServer(options...), listen(t)
	healthpb.RegisterHealthServer(server, state)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr()
}

func TestGRPCCallsStreamsAndErrors(t *testing.T) {
	own, err := standIn()
	must(t, err)
	for protocol, options := range map[snapshot.BackendProtocol][]grpc.ServerOption{
		snapshot.HTTP: nil, snapshot.HTTPS: {grpc.Creds(credentials.NewServerTLSFromCert(own))},
	} {
		state := health.NewServer()
		f := start(t, grpcBackend(t, state, options...))
		f.route(func(r *snapshot.Route) { r.Backend.Protocol = protocol })
		for address, security := range map[string]credentials.TransportCredentials{
			f.plain: insecure.NewCredentials(), f.secure: credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}),
		} {
			conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(security))
			must(t, err)
			t.Cleanup(func() { conn.Close() })
			client := healthpb.NewHealthClient(conn)
			_, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{}) // fails without the trailers
			must(t, err)
			if _, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "none"}); status.Code(err) != codes.NotFound {
				t.Errorf("an answer of only trailers arrives as %v", err)
			}
			stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{Service: address})
			must(t, err)
			for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVICE_UNKNOWN, healthpb.HealthCheckResponse_SERVING} {
				if got, err := stream.Recv(); got.GetStatus() != want {
					t.Fatalf("the stream has %v, %v; want %v", got, err, want)
				}
				state.SetServingStatus(address, healthpb.HealthCheckResponse_SERVING)
			}
		}
	}
}

func TestWebSocketOutlastsChanges(t *testing.T) {
	echoing := backend(t, websocket.Handler(func(ws *websocket.Conn) { _, _ = io.Copy(ws, ws) }).ServeHTTP)
	f := start(t)
	for _, url := range f.bothSchemes() {
		f.route(func(r *snapshot.Route) { r.Backend.Protocol = snapshot.H2C }) // which has no upgrades
		f.leadTo(echoing)
		config, err := websocket.NewConfig(strings.Replace(url, "http", "ws", 1), url)
		must(t, err)
		config.TlsConfig = &tls.Config{InsecureSkipVerify: true}
		ws, err := websocket.DialConfig(config)
		must(t, err)
		for _, sent := range []string{"before", "after"} {
			var got string
			must(t, websocket.Message.Send(ws, sent))
			if err := websocket.Message.Receive(ws, &got); got != sent {
				t.Errorf("%s: sent %q, got %q, %v", url, sent, got, err)
			}
			f.leadTo()
			f.SetIngress(snapshot.Ingress{})
		}
		must(t, ws.Close())
	}
	await(t, "the tunnels' end", f.clients.gone())
}

// Each line is sent only once the last has come back, so a buffer in either direction would hang this.
func TestUploadsAndEventsAreStreamed(t *testing.T) {
	f := start(t, backend(t, func(w http.ResponseWriter, r *http.Request) {
		conn := http.NewResponseController(w)
		_ = conn.EnableFullDuplex()
		w.Header().Set("Content-Type", "text/event-stream")
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprintln(w, "data:", lines.Text())
			_ = conn.Flush()
		}
	}))
	for _, url := range f.bothSchemes() {
		body, upload := io.Pipe()
		go fmt.Fprintln(upload, 0)
		response, err := f.client().Post(url, "text/plain", body)
		must(t, err)
		events := bufio.NewScanner(response.Body)
		for i := range 3 {
			if events.Scan(); events.Text() != fmt.Sprint("data: ", i) {
				t.Fatalf("%s: event %d is %q, %v", url, i, events.Text(), events.Err())
			}
			fmt.Fprintln(upload, i+1)
		}
		upload.Close()
		response.Body.Close()
	}
}

func TestLargeUploadArrivesWholeAndKeepsItsConnection(t *testing.T) {
	f := start(t, backend(t, func(w http.ResponseWriter, r *http.Request) {
		size, err := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, size, err)
	}))
	for _, url := range f.bothSchemes() {
		got := f.do(f.client(), http.MethodPut, url, strings.Repeat("x", 32<<20))
		if got.expect(t, 200, fmt.Sprint(32<<20, nil)); got.Close {
			t.Errorf("%s closes the connection", url)
		}
	}
}

func TestBackendCanRefuseAnUploadBeforeItIsSent(t *testing.T) {
	f := start(t, backend(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) }))
	f.raw("PUT / HTTP/1.1", "Host: a", "Content-Length: 1000000000000").expect(t, 413, "")
}
