package api

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

const streamIdleTimeout = 4 * time.Hour // the kubelet's

// errUseSPDY answers the WebSocket protocols that cri-streaming lacks. On it, kubectl tries SPDY by itself.
var errUseSPDY = badRequest("this WebSocket protocol is not supported: use SPDY, or v4.channel.k8s.io")

func offersSeveralProtocols(r *http.Request) bool {
	return strings.Contains(r.Header.Get(wsstream.WebSocketProtocolHeader), ",")
}

// upgrade lets serve take the connection over, and ties it to the request's context in both directions. net/http
// stops doing so at a hijack, and a command would outlive the client that started it.
func upgrade(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) error {
	if !httpstream.IsUpgradeRequest(r) {
		return badRequest("Upgrade request required")
	}
	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	serve(tiedResponse{w, func(conn net.Conn, buffered io.Reader) io.Reader {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		return hangUpReader{buffered, hangUp}
	}}, r.WithContext(ctx))
	return nil
}

type tiedResponse struct {
	http.ResponseWriter
	tie func(conn net.Conn, buffered io.Reader) io.Reader
}

func (t tiedResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(t.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(t.tie(conn, buffered.Reader)), buffered.Writer), nil
}

type hangUpReader struct {
	io.Reader
	hangUp func()
}

func (h hangUpReader) Read(p []byte) (int, error) {
	n, err := h.Reader.Read(p)
	if err != nil {
		h.hangUp()
	}
	return n, err
}
