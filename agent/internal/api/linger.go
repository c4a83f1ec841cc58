package api

import (
	"context"
	"net"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// maxLingering keeps most of maxConnections for others: a connection that lingers counts against nobody's share.
const maxLingering = 64

// lingeringListener makes connections that stay open for a client that has not taken all of its answer. Linux gives up
// on a closed socket's output within minutes, so `kubectl logs | less` would lose the end of the log.
type lingeringListener struct {
	net.Listener
	listening context.Context
	stop      func()
	lingering *semaphore.Weighted
}

func withLinger(listener net.Listener) net.Listener {
	listening, stop := context.WithCancel(context.Background())
	return lingeringListener{listener, listening, stop, semaphore.NewWeighted(maxLingering)}
}

func (l lingeringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if socket, ok := conn.(*net.TCPConn); ok {
		return lingeringConn{socket, l.listening, l.lingering}, nil
	}
	return conn, err
}

// Close also ends all lingering.
func (l lingeringListener) Close() error {
	l.stop()
	return l.Listener.Close()
}

type lingeringConn struct {
	*net.TCPConn
	listening context.Context
	lingering *semaphore.Weighted
}

func (c lingeringConn) Close() error {
	if c.unsentBytes() > 0 && c.lingering.TryAcquire(1) {
		defer c.lingering.Release(1)
		defer context.AfterFunc(c.listening, func() { _ = c.TCPConn.Close() })()
		closeWrite(c.TCPConn)
		discardInput(c.TCPConn)
	}
	return c.TCPConn.Close()
}

// unsentBytes are those that the client has had no room for. It is 0 if the socket is closed.
func (c lingeringConn) unsentBytes() (count int) {
	if socket, err := c.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { count, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD) })
	}
	return count
}
