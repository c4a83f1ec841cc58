package api

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
)

type podConn struct {
	net.Conn
	from byte
}

func (c podConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(10, 0, 0, c.from)} }

func TestOnePodCannotTakeAllConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, accepted := make(chan net.Conn), make(chan net.Conn, 2*maxConnectionsOfPod)
		listener := &fairListener{Listener: pipeListener{calls, t.Context()}, open: map[netip.Addr]int{}}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				accepted <- conn
			}
		}()
		call := func(from byte, want bool) {
			t.Helper()
			client, server := net.Pipe()
			before := len(accepted)
			calls <- podConn{server, from}
			if synctest.Wait(); want != (len(accepted) > before) {
				t.Fatalf("pod %d, beside %d connections: accepted is not %t", from, before, want)
			}
			if !want {
				if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
					t.Errorf("a refused connection reads %v", err)
				}
			}
		}
		for range maxConnectionsOfPod {
			call(1, true)
		}
		call(1, false)
		call(2, true)
		first := <-accepted
		must(t, errors.Join(first.Close(), first.Close()))
		call(1, true)
		call(1, false)
	})
}
