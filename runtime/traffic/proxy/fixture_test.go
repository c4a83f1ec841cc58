package proxy

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const patience = time.Minute

// fixture is a proxy on loopback, whose only route leads to the Service "app".
type fixture struct {
	*Proxy
	t             *testing.T
	plain, secure string
	listeners     []net.Listener
}

func appRoute() snapshot.Route {
	return snapshot.Route{Namespace: "default", Ingress: "app", Match: snapshot.Prefix, Path: "/", Backend: snapshot.Backend{Service: "app"}}
}

func start(t *testing.T, backends ...net.Addr) *fixture {
	f := &fixture{Proxy: New(slog.New(slog.DiscardHandler)), t: t, listeners: []net.Listener{listen(t), listen(t)}}
	f.plain, f.secure = f.listeners[0].Addr().String(), f.listeners[1].Addr().String()
	f.route(func(*snapshot.Route) {})
	f.leadTo(backends...)
	go f.ServePlain(f.listeners[0])
	go f.ServeTLS(f.listeners[1])
	t.Cleanup(func() { f.server.Close() })
	return f
}

func (f *fixture) route(edit func(*snapshot.Route)) {
	route := appRoute()
	edit(&route)
	f.SetIngress(snapshot.Ingress{Routes: []snapshot.Route{route}})
}

func (f *fixture) leadTo(backends ...net.Addr) {
	service := snapshot.Service{Namespace: "default", Name: "app"}
	for _, backend := range backends {
		at := netip.MustParseAddrPort(backend.String())
		service.Endpoints = append(service.Endpoints, snapshot.Endpoint{Address: at.Addr(), Ports: []snapshot.Port{{Protocol: "TCP", Number: at.Port()}}})
	}
	f.SetServices([]snapshot.Service{service})
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

// refusing is an address that nothing listens on, nor can while the test runs: it is the near end of a connection.
func refusing(t *testing.T) net.Addr {
	return dial(t, listen(t).Addr().String(), "127.0.0.1").LocalAddr()
}

func dial(t *testing.T, address, from string) net.Conn {
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).Dial("tcp", address)
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { conn.Close() })
	return conn
}

// backend speaks HTTP/1 and h2c.
func backend(t *testing.T, handler http.HandlerFunc) net.Addr {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(func() { server.Config.Close() })
	return server.Listener.Addr()
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, text, string(body))
	}
}

// seen is a request as the backend has had it.
type seen struct {
	Proto, Host, URI string
	TLS              bool
	Header           http.Header
}

func echo(w http.ResponseWriter, r *http.Request) {
	_ = json.NewEncoder(w).Encode(seen{r.Proto, r.Host, r.RequestURI, r.TLS != nil, r.Header})
}

type answer struct {
	*http.Response
	text string
}

func (a answer) seen(t *testing.T) (s seen) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.text), &s); err != nil {
		t.Fatalf("%s: %s", a.Status, a.text)
	}
	return s
}

func (a answer) expect(t *testing.T, status int, text string) {
	t.Helper()
	if a.StatusCode != status || !strings.Contains(a.text, text) {
		t.Errorf("got %s %q, want %d %q", a.Status, a.text, status, text)
	}
}

func read(t *testing.T, response *http.Response) answer {
	t.Helper()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return answer{response, string(text)}
}

// exchangeOn sends these lines as they are, which no client library would.
func exchangeOn(t *testing.T, conn net.Conn, lines ...string) answer {
	t.Helper()
	_, err := io.WriteString(conn, strings.Join(lines, "\r\n")+"\r\n\r\n")
	must(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer response.Body.Close()
	return read(t, response)
}

func (f *fixture) raw(lines ...string) answer {
	f.t.Helper()
	return exchangeOn(f.t, dial(f.t, f.plain, "127.0.0.1"), lines...)
}

// client takes HTTP/2 over TLS, and follows no redirect.
func (f *fixture) client() *http.Client {
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true}
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func (f *fixture) do(client *http.Client, method, url, body string) answer {
	f.t.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	must(f.t, err)
	response, err := client.Do(request)
	must(f.t, err)
	defer response.Body.Close()
	return read(f.t, response)
}

func (f *fixture) get(url string) answer {
	f.t.Helper()
	return f.do(f.client(), http.MethodGet, url, "")
}

func (f *fixture) bothSchemes() []string { return []string{"http://" + f.plain, "https://" + f.secure} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await[T any](t *testing.T, what string, events <-chan T) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
	}
	return event
}
