package api

import (
	"net"
	"net/netip"
	"sync"
)

// movingListener listens on one address at a time, and on none at first. Open connections outlast a move.
type movingListener struct {
	mu      sync.Mutex
	changed *sync.Cond
	current net.Listener
	closed  bool
}

// newMovingListener returns one that waits for its address.
func newMovingListener() *movingListener {
	l := new(movingListener)
	l.changed = sync.NewCond(&l.mu)
	return l
}

// MoveTo listens on an address, as listenOnAnyPort does, unless it does so already.
func (l *movingListener) MoveTo(address netip.Addr) (port uint16, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return 0, net.ErrClosed
	}
	if l.current == nil || addressOf(l.current).Addr() != address {
		next, err := listenOnAnyPort(address)
		if err != nil {
			return 0, err
		}
		l.replace(next)
	}
	return addressOf(l.current).Port(), nil
}

func (l *movingListener) replace(next net.Listener) {
	if l.current != nil {
		_ = l.current.Close() // a listener has nothing to flush
	}
	l.current = next
	l.changed.Broadcast()
}

// await returns the current listener, or nil after Close.
func (l *movingListener) await() net.Listener {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.current == nil && !l.closed {
		l.changed.Wait()
	}
	return l.current
}

// Accept waits for a connection, through any moves.
func (l *movingListener) Accept() (net.Conn, error) {
	for current := l.await(); current != nil; current = l.await() {
		if conn, err := current.Accept(); err == nil || l.await() == current {
			return conn, err
		}
	}
	return nil, net.ErrClosed
}

// Close may be called more than once.
func (l *movingListener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.replace(nil)
	return nil
}

// Addr is the current address, if there is one.
func (l *movingListener) Addr() net.Addr {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == nil {
		return new(net.TCPAddr)
	}
	return l.current.Addr()
}
