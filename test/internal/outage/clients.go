package outage

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/http2"

	"github.com/minilet/minilet/test/internal/site"
)

// callTimeout is long, since only a loss is to count, and not a busy machine.
const callTimeout = 20 * time.Second

// lookup sends one query, from a socket of its own.
type lookup struct{ network, server, name, want string }

func (lookup) close() {}

func (l lookup) call() error {
	resolver := dns.Client{Net: l.network, Timeout: callTimeout}
	answer, _, err := resolver.Exchange(new(dns.Msg).SetQuestion(l.name, dns.TypeA), net.JoinHostPort(l.server, "53"))
	if err != nil {
		return err
	}
	if len(answer.Answer) != 1 || dns.Field(answer.Answer[0], 1) != l.want {
		return fmt.Errorf("the answer is %s %v, want %s", dns.RcodeToString[answer.Rcode], answer.Answer, l.want)
	}
	return nil
}

type protocol string

const (
	plainHTTP1  protocol = "HTTP/1.1"
	secureHTTP1 protocol = "HTTP/1.1 over TLS"
	secureHTTP2 protocol = "HTTP/2"
)

// browser sends GETs and POSTs in turn. It drives its connection itself, since net/http would drop one that the server has
// closed unannounced, and repeat a GET that was lost on it.
type browser struct {
	protocol  protocol
	keepAlive bool
	tls       *tls.Config

	sent    int
	conn    net.Conn // nil between connections
	reader  *bufio.Reader
	streams *http2.ClientConn
}

var page = regexp.MustCompile(`^v\d+\nHost: `)

func (b *browser) call() error {
	b.sent++
	err := b.exchange()
	if isHandedOver(err) {
		err = b.exchange()
	}
	return err
}

// isHandedOver is true of an HTTP/2 request that met a GOAWAY without error, which promises that it has not been processed.
// Sending it on a new connection is the protocol's way to change servers, and every client does so, whatever the method.
func isHandedOver(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "graceful shutdown GOAWAY") || strings.Contains(err.Error(), "client conn not usable"))
}

func (b *browser) exchange() (err error) {
	last := !b.keepAlive
	defer func() {
		if err != nil || last {
			b.close()
		}
	}()
	if b.streams != nil && !b.streams.CanTakeNewRequest() {
		b.close()
	}
	if b.conn == nil {
		if err := b.connect(); err != nil {
			return err
		}
	}
	response, err := b.roundTrip()
	if err != nil {
		return err
	}
	defer response.Body.Close()
	last = last || response.Close
	body, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !page.Match(body)) {
		err = fmt.Errorf("%s: %s: %.100q", response.Request.Method, response.Status, body)
	}
	return err
}

func (b *browser) connect() error {
	dialer := &net.Dialer{Timeout: callTimeout}
	if b.protocol == plainHTTP1 {
		conn, err := dialer.Dial("tcp", "127.0.0.1:80")
		b.conn, b.reader = conn, bufio.NewReader(conn)
		return err
	}
	if b.protocol == secureHTTP2 {
		b.tls.NextProtos = []string{http2.NextProtoTLS}
	}
	conn, err := tls.DialWithDialer(dialer, "tcp", "127.0.0.1:443", b.tls)
	if err != nil {
		return err
	}
	if b.conn, b.reader = conn, bufio.NewReader(conn); b.protocol == secureHTTP2 {
		b.streams, err = new(http2.Transport).NewClientConn(conn)
	}
	return err
}

func (b *browser) roundTrip() (*http.Response, error) {
	method, url, body := http.MethodGet, "https://"+site.Host, ""
	if b.protocol == plainHTTP1 {
		url = "http://127.0.0.1"
	}
	if b.sent%2 == 0 {
		method, body = http.MethodPost, strings.Repeat("x", 1000)
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if err := b.conn.SetDeadline(time.Now().Add(callTimeout)); err != nil && b.streams == nil { // HTTP/2 knows why it is closed
		return nil, err
	}
	if b.streams != nil {
		return b.streams.RoundTrip(request)
	}
	if err := request.Write(b.conn); err != nil {
		return nil, err
	}
	return http.ReadResponse(b.reader, request)
}

func (b *browser) close() {
	if b.conn != nil {
		_ = b.conn.Close()
	}
	b.conn, b.streams = nil, nil
}
