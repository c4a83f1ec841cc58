package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// inMemory runs a proxy and a backend without sockets, so that the real timeouts pass in no time.
func inMemory(t *testing.T, story func(t *testing.T, plain, secure *bufconn.Listener)) {
	synctest.Test(t, func(t *testing.T) {
		plain, secure, pod := bufconn.Listen(1<<16), bufconn.Listen(1<<16), bufconn.Listen(1<<16)
		f := &fixture{Proxy: New(slog.New(slog.DiscardHandler)), t: t}
		f.route(func(r *snapshot.Route) { r.Host = "app" })
		f.leadTo(net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.1:80")))
		for _, d := range []dialect{{}, {http2: true}} {
			transport := f.config.Load().pools[servicePort{"default", "app", ""}].endpoints()[0].transport(d)
			transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return pod.DialContext(ctx) }
		}
		app := &http.Server{Protocols: f.server.Protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/early":
				time.Sleep(time.Second) // until the proxy waits for more of the body
				w.Header().Set("Connection", "close")
			case "/slow":
				time.Sleep(time.Hour)
				says("got ")(w, r)
				time.Sleep(time.Hour)
			default:
				says("got ")(w, r)
			}
		})}
		go f.ServePlain(plain)
		go f.ServeTLS(secure)
		go func() { _ = app.Serve(pod) }()
		defer app.Close()
		defer f.server.Close()
		story(t, plain, secure)
	})
}

func TestSilentClientLosesItsConnection(t *testing.T) {
	const upload = "Content-Length: 9\r\n\r\nhalf"
	for name, c := range map[string]struct {
		tls          bool
		sent, answer string
		after        time.Duration
	}{
		"in the handshake":         {true, "\x16", "", headerTimeout},
		"from the start":           {false, "", "", headerTimeout},
		"in the header":            {false, "GET / HTTP/1.1\r\nHost: app\r\n", "", headerTimeout},
		"between requests":         {false, "GET / HTTP/1.1\r\nHost: app\r\n\r\n", " 200 ", idleTimeout},
		"over HTTP/2":              {false, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00", "", idleTimeout},
		"in an upload":             {false, "PUT / HTTP/1.1\r\nHost: app\r\n" + upload, " 408 ", idleTimeout},
		"in an upload to no route": {false, "PUT / HTTP/1.1\r\nHost: other\r\n" + upload, " 404 ", idleTimeout},
		"in an answered upload":    {false, "PUT /early HTTP/1.1\r\nHost: app\r\n" + upload, " 200 ", idleTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, listener, secure *bufconn.Listener) {
				if c.tls {
					listener = secure
				}
				conn, err := listener.Dial()
				must(t, err)
				defer conn.Close()
				began := time.Now()
				must(t, conn.SetDeadline(began.Add(time.Hour)))
				_, err = io.WriteString(conn, c.sent)
				must(t, err)
				got, _ := io.ReadAll(conn)
				if took := time.Since(began); took < c.after || took > c.after+2*time.Second || !strings.Contains(string(got), c.answer) {
					t.Errorf("after %s, the client has %q; want %q after %s", took, got, c.answer, c.after)
				}
			})
		})
	}
}

func TestUploadTakesAsLongAsItGoesOn(t *testing.T) {
	for name, c := range map[string]struct {
		http2             bool
		path, contentType string
		pause             time.Duration
		status            int
	}{
		"slow client":             {false, "/", "", idleTimeout - time.Second, 200},
		"slow client of HTTP/2":   {true, "/", "", idleTimeout - time.Second, 200},
		"slow backend":            {false, "/slow", "", 0, 200},
		"slow backend, HTTP/2":    {true, "/slow", "", 0, 200},
		"silent client of HTTP/2": {true, "/", "", time.Hour, 408},
		"silent gRPC stream":      {true, "/", "application/grpc", time.Hour, 200},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, _, secure *bufconn.Listener) {
				transport := &http.Transport{
					DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return secure.DialContext(ctx) },
					TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: c.http2,
				}
				piece := strings.Repeat("x", 1<<16)
				body, upload := io.Pipe()
				ended := make(chan struct{})
				defer func() { <-ended }()
				go func() {
					defer close(ended)
					defer upload.Close()
					for range 4 {
						_, _ = io.WriteString(upload, piece)
						time.Sleep(c.pause)
					}
				}()
				response, err := (&http.Client{Transport: transport}).Post("https://app"+c.path, c.contentType, body)
				must(t, err)
				defer response.Body.Close()
				if got := read(t, response); got.StatusCode != c.status || c.status == 200 && got.text != "got "+strings.Repeat(piece, 4) {
					t.Errorf("got %s with %d bytes", got.Status, len(got.text))
				}
			})
		})
	}
}
