package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxReaders of one UDP socket. They take turns at it, so more would only wait.
	maxReaders = 4
	// maxMessage is the longest datagram in either direction, and the longest query over TCP.
	maxMessage = dns.DefaultMsgSize
	// maxConnections are open at a time. One more is closed at once.
	maxConnections = 1000
	// connectionTimeout is how long a TCP client has to send its next query, or to take a response.
	connectionTimeout = 10 * time.Second
	// socketRest follows an error that may pass, such as a lack of descriptors or memory.
	socketRest = 100 * time.Millisecond
)

// hasEnded tells the end of a socket's service from an error that may pass, after which it rests.
func hasEnded(err error) bool {
	if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
		return true
	}
	time.Sleep(socketRest)
	return false
}

// ServeUDP reads queries until the socket's read deadline passes, and returns when it has answered them all.
func (s *Server) ServeUDP(conn *net.UDPConn) {
	var work sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxReaders) {
		work.Go(func() {
			for packet := make([]byte, maxMessage); ; {
				if size, from, err := conn.ReadFromUDPAddrPort(packet); err == nil {
					s.serve(packet[:size], udpClient{conn, from}, &work)
				} else if hasEnded(err) {
					return
				}
			}
		})
	}
	work.Wait()
}

type udpClient struct {
	conn    *net.UDPConn
	address netip.AddrPort
}

func (udpClient) limit(offered int) int { return min(offered, maxMessage) }

func (c udpClient) send(response []byte) { _, _ = c.conn.WriteToUDPAddrPort(response, c.address) }

// ServeTCP accepts connections until the listener is closed, and leaves them open.
func (s *Server) ServeTCP(listener net.Listener) {
	s.streams.Add(1)
	defer s.streams.Done()
	for {
		conn, err := listener.Accept()
		if err != nil {
			if hasEnded(err) {
				return
			}
			continue
		}
		select {
		case s.connections <- struct{}{}:
			s.streams.Go(func() {
				s.serveConnection(conn)
				<-s.connections
			})
		default:
			_ = conn.Close()
		}
	}
}

// serveConnection answers each query as soon as it can, not in their order (RFC 7766).
func (s *Server) serveConnection(conn net.Conn) {
	defer conn.Close()
	var later sync.WaitGroup
	defer later.Wait()
	for {
		_ = conn.SetReadDeadline(time.Now().Add(connectionTimeout)) // if it is closed, the read says so
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxMessage {
			return
		}
		packet := make([]byte, size)
		if _, err := io.ReadFull(conn, packet); err != nil {
			return
		}
		s.serve(packet, tcpClient{conn}, &later)
	}
}

type tcpClient struct{ conn net.Conn }

func (tcpClient) limit(int) int { return dns.MaxMsgSize }

// send needs no lock: a connection finishes one Write before it begins another.
func (c tcpClient) send(response []byte) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(connectionTimeout))
	if _, err := c.conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(response))), response...)); err != nil {
		_ = c.conn.Close()
	}
}

// Drain returns when the TCP listeners and connections have ended, or ctx has. DNS has no way to ask a client to leave.
func (s *Server) Drain(ctx context.Context) {
	ended := make(chan struct{})
	go func() {
		s.streams.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}
