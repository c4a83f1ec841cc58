package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const maxAttempts = 3

var (
	errNoEndpoint = errors.New("no endpoint is ready")
	errLoop       = errors.New("the endpoint is the proxy itself")
	errAbandoned  = errors.New("the request has gone to another endpoint")
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// roundTrip sends a request to an endpoint of its route, and to another if that fails and cannot have acted on it.
func (p *Proxy) roundTrip(r *http.Request) (*http.Response, error) {
	x, client := exchangeOf(r), ""
	if x.route.Backend.ClientAffinity {
		client = x.conn.remoteIP
	}
	var tried []*endpoint
	for failure := errNoEndpoint; ; {
		e := x.route.pool.acquire(client, tried)
		if e == nil {
			return nil, failure
		}
		if len(tried) > 0 {
			p.retries.Add(1)
		}
		response, err := x.attempt(e, r)
		e.release()
		if err == nil || r.Context().Err() != nil {
			return response, err
		}
		p.noteFailure(x.route, e, err)
		if tried, failure = append(tried, e), err; len(tried) == maxAttempts || !x.mayRetry(err) {
			return nil, err
		}
	}
}

func (x *exchange) attempt(e *endpoint, r *http.Request) (*http.Response, error) {
	if e.address == x.conn.local {
		return nil, errLoop
	}
	d := dialectOf(r, x.route.Backend.Protocol)
	out, target := *r, *r.URL // copies, since a transport that has failed may still be reading the last ones
	out.URL, target.Scheme, target.Host = &target, "http", e.host
	if d.tls {
		target.Scheme = "https"
	}
	if r.Body != nil {
		x.body = &body{source: r.Body}
		if out.Body = x.body; !isGRPC(r) { // a stream may be silent for as long as its two ends like
			x.body.interrupt = x.interruptUpload
		}
	}
	return e.transport(d).RoundTrip(&out)
}

func isGRPC(r *http.Request) bool {
	contentType := r.Header.Get("Content-Type")
	return r.ProtoMajor == 2 && (contentType == "application/grpc" || strings.HasPrefix(contentType, "application/grpc+"))
}

func dialectOf(r *http.Request, protocol snapshot.BackendProtocol) dialect {
	return dialect{tls: protocol == snapshot.HTTPS, http2: isGRPC(r) || protocol == snapshot.H2C && r.Header.Get("Upgrade") == ""}
}

// mayRetry is true if the backend has not had the whole request, or the request changes nothing.
func (x *exchange) mayRetry(err error) bool {
	if x.body != nil {
		return x.body.abandon()
	}
	switch x.request.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return true
	}
	return isDialError(err)
}

func isDialError(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}

// noteFailure logs a dead endpoint once in a while, and not for each request.
func (p *Proxy) noteFailure(r *route, e *endpoint, err error) {
	if !isDialError(err) {
		p.log.Debug("A backend failed", "namespace", r.Namespace, "service", r.Backend.Service, "endpoint", e.host, "error", err)
	} else if !e.suspect() {
		e.failedAt.Store(new(time.Now()))
		p.log.Warn("An Ingress cannot reach a ready endpoint", "namespace", r.Namespace, "service", r.Backend.Service, "error", err)
	}
}

// body lends a request's body to one attempt. Until that has begun to read, the next may have it.
type body struct {
	source    io.Reader
	interrupt func() // if set, is called when the client has been silent for idleTimeout
	state     atomic.Int32
	ended     atomic.Bool
}

const (
	unread int32 = iota
	begun
	abandoned
)

func (b *body) abandon() bool { return b.state.CompareAndSwap(unread, abandoned) }

func (b *body) Read(p []byte) (int, error) {
	if b.state.CompareAndSwap(unread, begun); b.state.Load() == abandoned {
		return 0, errAbandoned
	}
	if b.ended.Load() { // the transport reads once more, when the server may have closed the source
		return 0, io.EOF
	}
	if b.interrupt != nil {
		defer time.AfterFunc(idleTimeout, b.interrupt).Stop()
	}
	n, err := b.source.Read(p)
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

// Close leaves the source to the server.
func (b *body) Close() error { return nil }
