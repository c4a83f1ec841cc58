package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// clients shares a limited number of connections. While there is room, a client may have any number: it may be a tunnel,
// or a whole office. When there is none, whoever has the most makes way.
type clients struct {
	capacity int
	requests atomic.Int64  // under way
	clock    atomic.Uint64 // orders the connections by their last use

	mu        sync.Mutex
	byNetwork map[netip.Prefix]*client
	open      int
	shed      uint64
	empty     chan struct{} // closed while there is no connection
}

// A client is an IPv4 address, or the /64 that one IPv6 machine can pick from.
type client struct {
	network     netip.Prefix
	connections map[*connection]bool
	requests    atomic.Int64
}

// A connection is counted from its accept to its close, whether it has become HTTP/2, a WebSocket or neither.
type connection struct {
	net.Conn
	local               netip.AddrPort
	remoteIP, localPort string

	clients  *clients
	client   *client
	requests atomic.Int64
	lastUsed atomic.Uint64
	hangUpAt atomic.Pointer[time.Time]          // set after its last request
	cancel   atomic.Pointer[context.CancelFunc] // ends its requests, also those that are not reading from it
}

func newClients(capacity int) *clients {
	all := &clients{capacity: capacity, byNetwork: map[netip.Prefix]*client{}, empty: make(chan struct{})}
	close(all.empty)
	return all
}

func (all *clients) limit(listener net.Listener) net.Listener { return limitedListener{listener, all} }

type limitedListener struct {
	net.Listener
	clients *clients
}

func (l limitedListener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c, victim := l.clients.add(accepted)
		if victim != nil {
			victim.Close()
		}
		if victim != c {
			return c, nil
		}
	}
}

// add returns, if there is no room, also the connection to close. That may be the new one.
func (all *clients) add(accepted net.Conn) (c, victim *connection) {
	remote, local := addressOf(accepted.RemoteAddr()).Addr(), addressOf(accepted.LocalAddr())
	c = &connection{Conn: accepted, local: local, remoteIP: remote.String(), localPort: strconv.Itoa(int(local.Port())), clients: all}
	c.lastUsed.Store(all.clock.Add(1))
	network := netip.PrefixFrom(remote, min(remote.BitLen(), 64)).Masked()

	all.mu.Lock()
	defer all.mu.Unlock()
	if c.client = all.byNetwork[network]; c.client == nil {
		c.client = &client{network: network, connections: map[*connection]bool{}}
		all.byNetwork[network] = c.client
	}
	c.client.connections[c] = true
	if all.open++; all.open == 1 {
		all.empty = make(chan struct{})
	}
	if all.open > all.capacity {
		all.shed++
		victim = all.victim(c.client)
	}
	return c, victim
}

// victim is, of the clients that have the most, the connection that has been idle longest. A busy one goes only for
// a client with fewer: otherwise the newcomer's own connection is among the candidates, and is idle.
func (all *clients) victim(newcomer *client) (victim *connection) {
	most := len(newcomer.connections)
	for _, other := range all.byNetwork {
		most = max(most, len(other.connections))
	}
	lowest := uint64(math.MaxUint64)
	for _, candidate := range all.byNetwork {
		if len(candidate.connections) < most {
			continue
		}
		for c := range candidate.connections {
			worth := c.lastUsed.Load()
			if c.requests.Load() > 0 {
				worth |= 1 << 63
			}
			if worth < lowest {
				victim, lowest = c, worth
			}
		}
	}
	return victim
}

func (all *clients) remove(c *connection) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if !c.client.connections[c] {
		return
	}
	if delete(c.client.connections, c); len(c.client.connections) == 0 {
		delete(all.byNetwork, c.client.network)
	}
	if all.open--; all.open == 0 {
		close(all.empty)
		all.byNetwork = map[netip.Prefix]*client{} // a map never shrinks
	}
}

// gone is closed when the last connection is.
func (all *clients) gone() <-chan struct{} {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.empty
}

func (all *clients) counts() (open int, shed uint64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.open, all.shed
}

// beginRequest bounds what HTTP/2 multiplies: a client may have as many requests as there may be connections, and all
// together twice that. Beyond it, a client that has more than this one loses a connection. endRequest must follow either way.
func (c *connection) beginRequest() (withinLimits bool) {
	c.requests.Add(1)
	own, total := c.client.requests.Add(1), c.clients.requests.Add(1)
	switch {
	case own > int64(c.clients.capacity):
		return false
	case total <= 2*int64(c.clients.capacity):
		return true
	}
	victim := c.clients.busierThan(own)
	if victim != nil {
		victim.Close()
	}
	return victim != nil
}

// busierThan is the busiest connection of the busiest client, if that has more than so many requests.
func (all *clients) busierThan(requests int64) (victim *connection) {
	all.mu.Lock()
	defer all.mu.Unlock()
	var busiest *client
	for _, other := range all.byNetwork {
		if has := other.requests.Load(); has > requests {
			busiest, requests = other, has
		}
	}
	if busiest == nil {
		return nil
	}
	all.shed++
	return slices.MaxFunc(slices.Collect(maps.Keys(busiest.connections)), func(a, b *connection) int {
		return cmp.Compare(a.requests.Load(), b.requests.Load())
	})
}

func (c *connection) endRequest() {
	c.lastUsed.Store(c.clients.clock.Add(1))
	c.requests.Add(-1)
	c.client.requests.Add(-1)
	c.clients.requests.Add(-1)
}

func (c *connection) Read(p []byte) (int, error) {
	if at := c.hangUpAt.Load(); at != nil {
		_ = c.SetReadDeadline(*at) // each time, since net/http clears it; the read fails too if this does
	}
	return c.Conn.Read(p)
}

func (c *connection) Close() error {
	defer c.clients.remove(c)
	if cancel := c.cancel.Load(); cancel != nil {
		defer (*cancel)()
	}
	return c.Conn.Close()
}

// CloseWrite is how net/http gets its last answer across before it closes, and how a tunnel passes on a half close.
func (c *connection) CloseWrite() error {
	tcp, ok := c.Conn.(*net.TCPConn)
	if !ok {
		return errors.ErrUnsupported
	}
	return tcp.CloseWrite()
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap().WithZone(""), tcp.AddrPort().Port())
}

type connectionKey struct{}

func withConnection(ctx context.Context, accepted net.Conn) context.Context {
	if secured, ok := accepted.(*tls.Conn); ok {
		accepted = secured.NetConn()
	}
	ctx, cancel := context.WithCancel(ctx)
	accepted.(*connection).cancel.Store(&cancel)
	return context.WithValue(ctx, connectionKey{}, accepted)
}

func connectionOf(ctx context.Context) *connection { return ctx.Value(connectionKey{}).(*connection) }
