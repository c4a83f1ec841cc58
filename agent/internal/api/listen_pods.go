package api

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Every pod can connect before it has shown a token. It has more connections than its account may use, so that a pod that
// means well hears why it is refused.
const (
	maxConnectionsOfPod = 320
	maxHeaderBytesOfPod = 64 << 10
)

// servePods is Serve for the listener that pods reach, which gets its TLS here. No one pod can take all its connections.
func (a *Authority) servePods(ctx context.Context, listener net.Listener, h http.Handler) error {
	return serve(ctx, a.Secure(&fairListener{Listener: withLinger(listener), open: map[netip.Addr]int{}}), h, maxHeaderBytesOfPod)
}

// fairListener hangs up on an address that has too many connections.
type fairListener struct {
	net.Listener
	mu   sync.Mutex
	open map[netip.Addr]int
}

func (l *fairListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		remote, _ := conn.RemoteAddr().(*net.TCPAddr)
		from := remote.AddrPort().Addr()
		if l.add(from, 1) {
			return countedConn{conn, sync.OnceFunc(func() { l.add(from, -1) })}, nil
		}
		_ = conn.Close() // nothing has been written
	}
}

func (l *fairListener) add(from netip.Addr, change int) (fits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[from]+change > maxConnectionsOfPod {
		return false
	}
	if l.open[from] += change; l.open[from] == 0 {
		delete(l.open, from)
	}
	return true
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
