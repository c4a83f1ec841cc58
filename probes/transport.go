package probes

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
)

// maxResponse bounds all that is read from a plain connection, and the headers from a TLS one.
const maxResponse = 1 << 20

var tlsTransport = &http.Transport{
	DialContext:            dialForRequest,
	TLSClientConfig:        &tls.Config{InsecureSkipVerify: true}, // No certificate names a pod's IP.
	ForceAttemptHTTP2:      true,
	DisableKeepAlives:      true,
	DisableCompression:     true,
	MaxResponseHeaderBytes: maxResponse,
}

type requestContextKey struct{}

// dialForRequest makes a connection that ends with its request. http.Transport would let a dial and
// a TLS handshake go on for the sake of a later request, and so leak a socket on each probe of a hung server.
func dialForRequest(detached context.Context, _, address string) (net.Conn, error) {
	ctx := detached.Value(requestContextKey{}).(context.Context)
	conn, err := dial(ctx, address)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	return conn, err
}

// transport makes a plain HTTP/1 request on the caller's goroutine. http.Transport starts three more
// for each connection, and their wake-ups are much of what a probe costs.
type transport struct{}

func (transport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if request.URL.Scheme != "http" {
		return tlsTransport.RoundTrip(request.WithContext(context.WithValue(ctx, requestContextKey{}, ctx)))
	}
	conn, err := dial(ctx, net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80")))
	if err != nil {
		return nil, err
	}
	body := &connBody{conn: conn, cause: ctx.Err, stop: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	response, err := exchange(conn, *request)
	if err != nil {
		_ = body.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	body.content, response.Body = response.Body, body
	return response, nil
}

func exchange(conn net.Conn, request http.Request) (*http.Response, error) {
	request.Close = true
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReaderSize(io.LimitReader(conn, maxResponse), 1024)
	for {
		response, err := http.ReadResponse(reader, &request)
		// An informational answer, such as 103 Early Hints, is followed by the real one.
		if err != nil || response.StatusCode/100 != 1 || response.StatusCode == http.StatusSwitchingProtocols {
			return response, err
		}
	}
}

// connBody is a response's body that owns its connection, and drops it without reading to the end.
type connBody struct {
	content io.Reader
	conn    net.Conn
	cause   func() error // of the request's end
	stop    func() bool
}

func (b *connBody) Read(p []byte) (int, error) {
	n, err := b.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A reader returns io.EOF itself.
		err = cmp.Or(b.cause(), err)
	}
	return n, err
}

func (b *connBody) Close() error {
	b.stop()
	return b.conn.Close()
}
