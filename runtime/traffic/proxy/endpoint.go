package proxy

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	// suspectFor is how long an endpoint is avoided after a failed dial. While the agent is down, nothing else notices a dead pod.
	suspectFor = 5 * time.Second
	// An HTTP/1 server that closes an idle connection may lose the request that crosses it. So the proxy closes first:
	// gunicorn waits 2 s, and Node.js and Apache 5. HTTP/2 has GOAWAY.
	backendIdleHTTP1, backendIdleHTTP2 = 1500 * time.Millisecond, 30 * time.Second
)

// A dialect is how a request travels to its backend.
type dialect struct{ tls, http2 bool }

// An endpoint is one address in a pool, and the connections to it.
type endpoint struct {
	address  netip.AddrPort
	host     string // the same, for URLs
	failedAt atomic.Pointer[time.Time]
	answered chan struct{} // closed once it has retired, and no request waits for it

	mu         sync.Mutex
	transports map[dialect]*http.Transport
	waiting    int // requests that have no answer's header yet
	retired    bool
}

func newEndpoint(address netip.AddrPort) *endpoint {
	return &endpoint{address: address, host: address.String(), answered: make(chan struct{}), transports: map[dialect]*http.Transport{}}
}

// acquire fails if the endpoint has retired.
func (e *endpoint) acquire() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.retired {
		e.waiting++
	}
	return !e.retired
}

func (e *endpoint) release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.waiting--
	e.closeIfDone()
}

func (e *endpoint) retire() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.retired = true
	e.closeIfDone()
}

// closeIfDone spares a stopping server the wait for idle connections. Answers that are still streaming go on.
func (e *endpoint) closeIfDone() {
	if e.retired && e.waiting == 0 {
		close(e.answered)
		for _, transport := range e.transports {
			go transport.CloseIdleConnections() // with TLS, closing writes
		}
	}
}

func (e *endpoint) suspect() bool {
	failedAt := e.failedAt.Load()
	return failedAt != nil && time.Since(*failedAt) < suspectFor
}

func (e *endpoint) transport(d dialect) *http.Transport {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.transports[d] == nil {
		e.transports[d] = newTransport(d)
	}
	return e.transports[d]
}

func newTransport(d dialect) *http.Transport {
	t := &http.Transport{
		DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, TLSHandshakeTimeout: dialTimeout,
		// A pod's certificate is its own, and names no address. Other controllers do not check it either.
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
		MaxIdleConnsPerHost: 1024, IdleConnTimeout: backendIdleHTTP1, MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		ExpectContinueTimeout: time.Second, DisableCompression: true, Protocols: new(http.Protocols),
	}
	t.Protocols.SetHTTP1(!d.http2)
	t.Protocols.SetHTTP2(d.http2 && d.tls)
	t.Protocols.SetUnencryptedHTTP2(d.http2 && !d.tls)
	if d.http2 {
		t.IdleConnTimeout = backendIdleHTTP2
		t.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10} // what a slow client can make the proxy hold
	}
	return t
}
