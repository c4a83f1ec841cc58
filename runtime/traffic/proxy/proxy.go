// Package proxy serves Ingresses: it ends TLS, picks a route by host and path, and passes each request straight to a
// ready endpoint of the route's Service.
//
// Bodies are streamed, whatever their size and for as long as they go on. A request reads immutable tables, which a change
// replaces whole. Without connections there is no timer.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second // also for the TLS handshake
	idleTimeout    = 75 * time.Second // between requests, and within an upload
	maxStreams     = 128              // of an HTTP/2 connection
	maxConnections = 4096
)

// Proxy is safe for concurrent use.
type Proxy struct {
	log      *slog.Logger
	server   *http.Server
	tls      *tls.Config
	reverse  httputil.ReverseProxy
	clients  *clients
	config   atomic.Pointer[config]
	draining atomic.Bool

	unmatched requestCounters
	retries   atomic.Uint64

	mu       sync.Mutex // held for a change
	services []snapshot.Service
}

// config is a snapshot.Ingress, ready for use.
type config struct {
	routes       routes
	certificates certificates
	challenges   map[string]string
	// These two carry over to the next config, as far as it needs them.
	pools    map[servicePort]*pool
	counters map[ingressName]*requestCounters
}

// New returns a proxy without routes.
func New(log *slog.Logger) *Proxy {
	p := &Proxy{log: log, clients: newClients(maxConnections)}
	p.config.Store(new(config))
	// What net/http has to say is about clients that misbehave or leave, of which the Internet has no end.
	noise := slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	p.reverse = httputil.ReverseProxy{
		Rewrite: rewrite, Transport: roundTripper(p.roundTrip), ModifyResponse: p.backendAnswered, ErrorHandler: p.backendFailed,
		BufferPool: new(bufferPool), ErrorLog: noise,
	}
	p.tls = &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return p.config.Load().certificates.choose(hello.ServerName)
		},
	}
	p.server = &http.Server{
		Handler: http.HandlerFunc(p.serve), ConnContext: withConnection, ErrorLog: noise,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 64 << 10},
	}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetHTTP2(true)
	p.server.Protocols.SetUnencryptedHTTP2(true)
	return p
}

// SetIngress replaces the routes, the certificates and the challenges. Requests under way go on as they began.
func (p *Proxy) SetIngress(ingress snapshot.Ingress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.config.Load()
	next := &config{
		routes: routes{}, certificates: newCertificates(ingress.Certificates, p.log), challenges: ingress.Challenges,
		pools: map[servicePort]*pool{}, counters: map[ingressName]*requestCounters{},
	}
	for _, given := range ingress.Routes {
		r, err := newRoute(given)
		if err != nil {
			p.log.Error("Leaving out a route", "namespace", given.Namespace, "ingress", given.Ingress, "error", err)
			continue
		}
		r.pool = carryOver(previous.pools, next.pools, servicePort{r.Namespace, r.Backend.Service, r.Backend.Port})
		r.counters = carryOver(previous.counters, next.counters, ingressName{r.Namespace, r.Ingress})
		next.routes.add(r)
	}
	updatePools(next.pools, p.services)
	p.config.Store(next)
}

// carryOver returns next's value for a key. If it has none yet, that is previous' value, or else a new one.
func carryOver[K comparable, V any](previous, next map[K]*V, key K) *V {
	if next[key] == nil {
		if next[key] = previous[key]; next[key] == nil {
			next[key] = new(V)
		}
	}
	return next[key]
}

// SetServices replaces the endpoints. When it returns, no new request goes to one that has left, and those that were
// already on their way there have had a moment to be answered. So its pod may be told to stop.
func (p *Proxy) SetServices(services []snapshot.Service) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.services = services
	awaitAnswers(updatePools(p.config.Load().pools, services))
}

// ServePlain serves HTTP/1 and HTTP/2 without TLS until the listener is closed. Open connections outlast it.
func (p *Proxy) ServePlain(listener net.Listener) { p.accept(p.clients.limit(listener)) }

// ServeTLS is ServePlain with TLS.
func (p *Proxy) ServeTLS(listener net.Listener) {
	p.accept(tls.NewListener(p.clients.limit(listener), p.tls))
}

func (p *Proxy) accept(listener net.Listener) {
	if err := p.server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		p.log.Error("No longer accepting connections for Ingresses", "address", listener.Addr(), "error", err)
	}
}

// Drain asks each client to leave with its next answer, and returns when all have, or ctx has ended. It closes no idle
// connection, whose next request may be on the wire.
func (p *Proxy) Drain(ctx context.Context) {
	p.draining.Store(true)
	select {
	case <-p.clients.gone():
	case <-ctx.Done():
	}
}

const bufferSize = 32 << 10

// bufferPool lends the buffers that answers are copied through.
type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
