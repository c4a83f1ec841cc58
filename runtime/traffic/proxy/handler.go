package proxy

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	challengePath = "/.well-known/acme-challenge/"
	// statusClientLeft is nginx's. It is only counted, and keeps impatient clients out of the backends' failures.
	statusClientLeft = 499
)

// An exchange is one request and its answer.
type exchange struct {
	writer   http.ResponseWriter
	request  *http.Request
	conn     *connection
	began    time.Time
	counters *requestCounters // nil once it has been counted

	route     *route
	rewritten *url.URL // has the backend's path, if that is not the client's
	body      *body    // of the latest attempt; nil without one
	stalled   atomic.Bool
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	x := &exchange{writer: w, request: r, conn: connectionOf(r.Context()), began: time.Now(), counters: &p.unmatched}
	withinLimits := x.conn.beginRequest()
	defer x.end()

	config := p.config.Load()
	host, validHost := hostOf(r.Host)
	token, isChallenge := strings.CutPrefix(r.URL.Path, challengePath)
	switch {
	case !withinLimits:
		p.answer(x, http.StatusServiceUnavailable, "Too many requests are under way.\n")
	case r.Method == http.MethodConnect:
		p.answer(x, http.StatusMethodNotAllowed, "This is not a forward proxy.\n")
	case !validHost:
		p.answer(x, http.StatusBadRequest, "The host is not valid.\n")
	case r.URL.Opaque != "": // "x:http://host/path" has no path to route by, and the backend would be asked for all after the colon
		p.answer(x, http.StatusBadRequest, "Refused: the target is not a path.\n")
	case isChallenge && r.TLS == nil && config.challenges[token] != "":
		p.answer(x, http.StatusOK, config.challenges[token])
	default:
		p.dispatch(x, config.routes, host)
	}
}

func (x *exchange) end() {
	if x.uploading() && !x.stalled.Load() { // net/http reads some of the rest before it closes, and would wait for that for ever
		x.conn.hangUpAt.Store(new(time.Now().Add(idleTimeout)))
	}
	x.conn.endRequest()
}

// uploading is true while some of the request's body stands between an HTTP/1 connection and its next request.
func (x *exchange) uploading() bool {
	return x.request.ProtoMajor == 1 && x.request.ContentLength != 0 && (x.body == nil || !x.body.ended.Load())
}

// interruptUpload ends the read that waits for more of the body.
func (x *exchange) interruptUpload() {
	if x.stalled.Store(true); x.request.ProtoMajor == 1 {
		_ = x.conn.SetReadDeadline(time.Now()) // it fails only if the connection is closed
	} else {
		_ = x.request.Body.Close()
	}
}

func (p *Proxy) dispatch(x *exchange, routes routes, host string) {
	r := x.request
	r.URL.RawPath = escapeStrays(r.URL.RawPath)
	var err error
	if x.route, x.rewritten, err = routes.resolve(host, r.URL.EscapedPath()); x.route != nil {
		x.counters = x.route.counters
	}
	switch {
	case err != nil:
		p.answer(x, http.StatusBadRequest, "Refused: "+err.Error()+".\n")
	case x.route == nil:
		p.answer(x, http.StatusNotFound, "No Ingress has this host and path.\n")
	case x.route.Closed:
		p.answer(x, http.StatusForbidden, "The Ingress for this host and path is not served. Its events say why.\n")
	case r.TLS == nil && x.route.redirects(host):
		x.writer.Header().Set("Location", "https://"+host+r.URL.RequestURI())
		p.answer(x, http.StatusPermanentRedirect, "")
	default:
		p.reverse.ServeHTTP(x.writer, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x)))
	}
}

// answer is for what the proxy says itself.
func (p *Proxy) answer(x *exchange, status int, text string) {
	header := x.writer.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	p.conclude(x, status, header)
	x.writer.WriteHeader(status)
	_, _ = io.WriteString(x.writer, text) // the client has left
}

func (p *Proxy) backendAnswered(response *http.Response) error {
	x := exchangeOf(response.Request)
	if _, typed := response.Header["Content-Type"]; !typed {
		x.writer.Header()["Content-Type"] = nil // or net/http would guess one
	}
	p.conclude(x, response.StatusCode, response.Header)
	return nil
}

func (p *Proxy) backendFailed(_ http.ResponseWriter, r *http.Request, err error) {
	switch x := exchangeOf(r); {
	case x.stalled.Load():
		p.answer(x, http.StatusRequestTimeout, "The rest of the request did not come.\n")
	case r.Context().Err() != nil:
		p.answer(x, statusClientLeft, "")
	case errors.Is(err, errNoEndpoint):
		p.answer(x, http.StatusServiceUnavailable, "The Service has no ready endpoint.\n")
	case errors.Is(err, errLoop):
		p.answer(x, http.StatusLoopDetected, "The Service leads back to this proxy.\n")
	default:
		p.answer(x, http.StatusBadGateway, "The backend did not answer.\n")
	}
}

// conclude counts an answer whose header is about to be sent, and decides whether it is the connection's last.
func (p *Proxy) conclude(x *exchange, status int, header http.Header) {
	if x.counters != nil { // an upgrade can still fail after the backend has agreed
		x.counters.observe(status, time.Since(x.began))
		x.counters = nil
	}
	// To keep an HTTP/1 connection, net/http would first discard the rest of an upload that the backend may yet read.
	if status != http.StatusSwitchingProtocols && (x.uploading() || p.draining.Load()) {
		header.Set("Connection", "close") // GOAWAY, in HTTP/2
	}
}

// hostOf is a Host header as routes and certificates have it: in lower case, and without a port or a final dot.
func hostOf(header string) (host string, valid bool) {
	host = strings.ToLower(header)
	if i := strings.LastIndexByte(host, ':'); i >= 0 && consistsOf(host[i+1:], "0123456789") {
		host = host[:i]
	}
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed {
		inner, closed := strings.CutSuffix(inner, "]")
		return host, closed && consistsOf(inner, "0123456789abcdef:.")
	}
	host = strings.TrimSuffix(host, ".")
	return host, consistsOf(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_") && !strings.HasSuffix(host, ".")
}

func consistsOf(text, characters string) bool { return strings.TrimLeft(text, characters) == "" }
