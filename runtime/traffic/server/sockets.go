package server

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/minilet/minilet/runtime/traffic/control"
)

// served is a socket that a handler reads.
type served struct {
	fd int
	// stop closes this process' copy, and leaves what waits in the socket to whoever else has one.
	stop func()
}

// serve takes over the descriptor.
func (h handlers) serve(name control.Socket, fd int) (*served, error) {
	file := os.NewFile(uintptr(fd), string(name.Role))
	defer file.Close()
	if name.UDP {
		conn, err := net.FilePacketConn(file)
		if err != nil {
			return nil, fmt.Errorf("serve %s on %s: %w", name.Role, name.Address, err)
		}
		return h.servePackets(conn.(*net.UDPConn)), nil
	}
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, fmt.Errorf("serve %s on %s: %w", name.Role, name.Address, err)
	}
	h.serving.Go(func() { h.serveStreams(name.Role, listener) })
	return &served{fd: descriptorOf(listener.(*net.TCPListener)), stop: func() { _ = listener.Close() }}, nil
}

// servePackets keeps the socket open until the queries that have been read are answered.
func (h handlers) servePackets(conn *net.UDPConn) *served {
	socket := &served{fd: descriptorOf(conn), stop: func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) }}
	h.serving.Go(func() {
		defer conn.Close()
		h.serveQueries(conn)
	})
	return socket
}

// descriptorOf is valid while the socket is open.
func descriptorOf(socket syscall.Conn) (fd int) {
	raw, _ := socket.SyscallConn() // These fail only for a socket that is closed.
	_ = raw.Control(func(own uintptr) { fd = int(own) })
	return fd
}
