package probes

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var loopback = Target{IP: "127.0.0.1"}

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func portOf(listener net.Listener) intstr.IntOrString {
	return intstr.FromInt(listener.Addr().(*net.TCPAddr).Port)
}

// refusingPort is the near end of a connection, so no other test can listen on it, as one could on a port that was closed.
func refusingPort(t *testing.T) intstr.IntOrString {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(loopback.IP)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", listen(t).Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return intstr.FromInt(conn.LocalAddr().(*net.TCPAddr).Port)
}

// serve returns an action that reaches the handler.
func serve(t testing.TB, scheme v1.URIScheme, handler http.HandlerFunc) *v1.HTTPGetAction {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	action := &v1.HTTPGetAction{Port: portOf(server.Listener), Path: "/", Scheme: scheme}
	if scheme == v1.URISchemeHTTPS {
		server.EnableHTTP2 = true
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return action
}

func serveGRPC(t *testing.T, withHealth bool) int32 {
	listener, server := listen(t), grpc.NewServer()
	if withHealth {
		statuses := health.NewServer()
		statuses.SetServingStatus("sick", healthpb.HealthCheckResponse_NOT_SERVING)
		healthpb.RegisterHealthServer(server, statuses)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return portOf(listener).IntVal
}

// once makes one attempt, and sums it up as "pass", "warn: ...", "fail: ..." or "error: ...".
func once(ctx context.Context, handler v1.ProbeHandler, target Target) string {
	outcome, err := attempt(ctx, newCheck(&v1.Probe{ProbeHandler: handler}, target), 60)
	switch {
	case err != nil:
		return "error: " + err.Error()
	case outcome.failure != "":
		return "fail: " + outcome.failure
	case outcome.warning != "":
		return "warn: " + outcome.warning
	}
	return "pass"
}

// expect checks the kind of an outcome, and that it holds the text after the colon.
func expect(t *testing.T, name, got, want string) {
	t.Helper()
	if kind, text, _ := strings.Cut(want, ": "); !strings.HasPrefix(got, kind) || !strings.Contains(got, text) {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func site(w http.ResponseWriter, r *http.Request) {
	n, _ := strconv.Atoi(r.URL.RawQuery)
	_, port, _ := net.SplitHostPort(r.Host)
	otherName := "http://localhost:" + port // of this same server
	switch r.URL.Path {
	case "/status":
		w.WriteHeader(n)
	case "/hints":
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(n)
	case "/hops":
		if n > 0 {
			http.Redirect(w, r, fmt.Sprint("/hops?", n-1), http.StatusFound)
		}
	case "/to-missing":
		http.Redirect(w, r, "/missing", http.StatusFound)
	case "/away":
		http.Redirect(w, r, otherName+"/missing", http.StatusFound)
	case "/talkative":
		w.Header().Set("Location", otherName)
		w.WriteHeader(http.StatusFound)
		fmt.Fprintf(w, `<a href=%q>Found</a>. password=swordfish`, otherName)
	case "/endless":
		for {
			if _, err := w.Write(make([]byte, 4096)); err != nil {
				return
			}
		}
	case "/short":
		w.Header().Set("Content-Length", "100")
	case "/bloated":
		w.Header().Set("Ballast", strings.Repeat("x", 2*maxResponse))
	default:
		http.NotFound(w, r)
	}
}

func TestHTTPAnswers(t *testing.T) {
	for _, scheme := range []v1.URIScheme{"HTTP", "HTTPS"} {
		action := serve(t, scheme, site)
		for path, want := range map[string]string{
			"/status?200": "pass",
			"status?204":  "pass",
			"/status?399": "warn: Probe terminated redirects, Response body: ",
			"/status?400": "fail: statuscode: 400",
			"/hints?200":  "pass",
			"/hints?503":  "fail: statuscode: 503",
			"/hops?9":     "pass",
			"/hops?10":    "fail: stopped after 10 redirects",
			"/to-missing": "fail: statuscode: 404",
			"/away":       `warn: Probe terminated redirects, Response body: <a href="http://localhost`,
			"/talkative":  `warn: Response body: not shown (status 302, location "http://localhost:` + action.Port.String() + `")`,
			"/endless":    "pass",
			"/short":      "fail: read the answer",
			"/bloated":    "fail",
			"/100%":       "fail: statuscode: 404",
		} {
			action.Path = path
			expect(t, string(scheme)+" "+path, once(t.Context(), v1.ProbeHandler{HTTPGet: action}, loopback), want)
		}
	}
}

func TestHTTPHeaders(t *testing.T) {
	seen := make(chan string, 1)
	action := serve(t, "HTTP", func(_ http.ResponseWriter, r *http.Request) {
		host, _, _ := strings.Cut(r.Host, ":")
		seen <- fmt.Sprint(host, " ", r.Header)
	})
	for _, test := range []struct {
		headers []string
		want    string
	}{
		{nil, "127.0.0.1 map[Accept:[*/*] Connection:[close] User-Agent:[kube-probe/1.37]]"},
		{[]string{"accept=", "user-agent=", "host=example.test"}, "example.test map[Connection:[close]]"},
		{[]string{"Accept=a", "Accept=b", "User-Agent=me"}, "127.0.0.1 map[Accept:[a b] Connection:[close] User-Agent:[me]]"},
		{[]string{"Accept=a\r\nX: y", "User-Agent="}, "127.0.0.1 map[Accept:[a  X: y] Connection:[close]]"},
	} {
		action.HTTPHeaders = nil
		for _, header := range test.headers {
			name, value, _ := strings.Cut(header, "=")
			action.HTTPHeaders = append(action.HTTPHeaders, v1.HTTPHeader{Name: name, Value: value})
		}
		if outcome := once(t.Context(), v1.ProbeHandler{HTTPGet: action}, loopback); outcome != "pass" {
			t.Fatalf("%q: %s", test.headers, outcome)
		}
		if got := <-seen; got != test.want {
			t.Errorf("%q: the server saw %s, want %s", test.headers, got, test.want)
		}
	}
}

func TestTCPAndAddresses(t *testing.T) {
	open := portOf(listen(t))
	named := Target{IP: "127.0.0.1", Container: &v1.Container{Ports: []v1.ContainerPort{{Name: "web", ContainerPort: open.IntVal}}}}
	for name, test := range map[string]struct {
		action v1.TCPSocketAction
		target Target
		want   string
	}{
		"open":          {v1.TCPSocketAction{Port: open}, loopback, "pass"},
		"closed":        {v1.TCPSocketAction{Port: refusingPort(t)}, loopback, "fail: connection refused"},
		"named":         {v1.TCPSocketAction{Port: intstr.FromString("web")}, named, "pass"},
		"quoted number": {v1.TCPSocketAction{Port: intstr.FromString(open.String())}, named, "pass"},
		"unknown name":  {v1.TCPSocketAction{Port: intstr.FromString("db")}, named, `error: no port named "db"`},
		"out of range":  {v1.TCPSocketAction{Port: intstr.FromInt(70000)}, loopback, "error: not between"},
		"own host":      {v1.TCPSocketAction{Port: open, Host: "127.0.0.1"}, Target{}, "pass"},
		"no address":    {v1.TCPSocketAction{Port: open}, Target{}, "error: no IP address"},
	} {
		expect(t, name, once(t.Context(), v1.ProbeHandler{TCPSocket: &test.action}, test.target), test.want)
	}
}

func TestGRPC(t *testing.T) {
	plain, bare := serveGRPC(t, true), serveGRPC(t, false)
	for name, test := range map[string]struct {
		action v1.GRPCAction
		want   string
	}{
		"serving":         {v1.GRPCAction{Port: plain}, "pass"},
		"not serving":     {v1.GRPCAction{Port: plain, Service: new("sick")}, "fail: NOT_SERVING"},
		"unknown service": {v1.GRPCAction{Port: plain, Service: new("other")}, "fail: NotFound"},
		"no health check": {v1.GRPCAction{Port: bare}, "fail: does not implement"},
	} {
		expect(t, name, once(t.Context(), v1.ProbeHandler{GRPC: &test.action}, loopback), test.want)
	}
}

func TestAlphaFieldsAreRefusedAndNotIgnored(t *testing.T) {
	h2c := serve(t, "HTTP", func(http.ResponseWriter, *http.Request) {})
	h2c.Protocol = new(v1.HTTPProtocolHTTP2)
	secure := &v1.GRPCAction{Port: serveGRPC(t, true), Mode: new(v1.GRPCProbeModeTLS)}
	expect(t, "protocol", once(t.Context(), v1.ProbeHandler{HTTPGet: h2c}, loopback), "error: httpGet.protocol")
	expect(t, "mode", once(t.Context(), v1.ProbeHandler{GRPC: secure}, loopback), "error: grpc.mode")
}

func TestASilentServerFailsAndItsConnectionIsDropped(t *testing.T) {
	for name, handler := range map[string]func(intstr.IntOrString) v1.ProbeHandler{
		"HTTP": func(port intstr.IntOrString) v1.ProbeHandler {
			return v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: port}}
		},
		"HTTPS": func(port intstr.IntOrString) v1.ProbeHandler {
			return v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Port: port, Scheme: v1.URISchemeHTTPS}}
		},
		"gRPC": func(port intstr.IntOrString) v1.ProbeHandler {
			return v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: port.IntVal}}
		},
	} {
		listener := listen(t)
		ctx, giveUp := context.WithCancel(t.Context())
		outcome := make(chan string)
		go func() { outcome <- once(ctx, handler(portOf(listener)), loopback) }()
		conn, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(15 * time.Second))
		_, _ = conn.Read(make([]byte, 1))
		giveUp()
		expect(t, name, <-outcome, "fail: cancel")
		if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
			t.Errorf("%s: the connection stayed open", name)
		}
		conn.Close()
	}
}

func TestProbesLeaveNoPileOfTimeWaitSockets(t *testing.T) {
	const attempts = 100
	plain, secure, rpc := serve(t, "HTTP", func(http.ResponseWriter, *http.Request) {}), serve(t, "HTTPS", site), serveGRPC(t, true)
	secure.Path = "/status?200"
	ports := []int32{plain.Port.IntVal, secure.Port.IntVal, rpc}
	before := timeWaitSockets(t, ports)
	for name, handler := range map[string]v1.ProbeHandler{
		"HTTP": {HTTPGet: plain}, "HTTPS": {HTTPGet: secure},
		"TCP": {TCPSocket: &v1.TCPSocketAction{Port: plain.Port}}, "gRPC": {GRPC: &v1.GRPCAction{Port: rpc}},
	} {
		for range attempts {
			expect(t, name, once(t.Context(), handler, loopback), "pass")
		}
		if added := timeWaitSockets(t, ports) - before; added > 0 {
			t.Fatalf("%d %s probes left %d sockets in TIME_WAIT", attempts, name, added)
		}
	}
}

// timeWaitSockets counts those with one end on any of the loopback ports.
func timeWaitSockets(t *testing.T, ports []int32) (count int) {
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		for _, port := range ports {
			if end := fmt.Sprintf("0100007F:%04X", port); fields[3] == "06" && (fields[1] == end || fields[2] == end) {
				count++
			}
		}
	}
	return count
}

// TestMain names a proxy that refuses everything. Go's proxy settings exempt loopback addresses, but
// not 0.0.0.0, which Linux delivers to the same place.
func TestProxiesInTheEnvironmentAreIgnored(t *testing.T) {
	quiet := func(http.ResponseWriter, *http.Request) {}
	for name, handler := range map[string]v1.ProbeHandler{
		"HTTP": {HTTPGet: serve(t, "HTTP", quiet)}, "HTTPS": {HTTPGet: serve(t, "HTTPS", quiet)},
		"gRPC": {GRPC: &v1.GRPCAction{Port: serveGRPC(t, true)}},
	} {
		expect(t, name, once(t.Context(), handler, Target{IP: "0.0.0.0"}), "pass")
	}
}
