// Package dns is the pods' name server. It answers for the cluster's domain as Kubernetes' DNS specification has it, and
// asks the host's resolvers for all other names.
//
// What it knows, it answers on the goroutine that has read the query. Only a query that has to go upstream gets a goroutine of
// its own, and their number is bounded, so a resolver that is slow or gone never delays a Service's name. Nothing runs between
// queries: what has expired is noticed when it is next needed.
package dns

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// maxWaiting is how many queries may wait for an upstream. One more fails at once.
const maxWaiting = 1000

// Server is safe for concurrent use. It fails every query until it has its configuration, and those about the cluster until
// it has the Services: a client would remember that a name does not exist.
type Server struct {
	log      *slog.Logger
	counters counters
	waiting  chan struct{} // holds a token for each query that waits for an upstream

	updating sync.Mutex
	state    atomic.Pointer[state]

	connections chan struct{}  // holds a token for each TCP connection
	streams     sync.WaitGroup // the TCP listeners and connections
}

// state is replaced whole, so a query sees one moment.
type state struct {
	zone      zone
	forwarder *forwarder
}

// New returns a Server with no sockets.
func New(log *slog.Logger) *Server {
	s := &Server{log: log, waiting: make(chan struct{}, maxWaiting), connections: make(chan struct{}, maxConnections)}
	s.state.Store(&state{forwarder: newForwarder(nil, log, &s.counters.upstreamFailures)})
	return s
}

// SetServices replaces the Services, which the caller must not change afterwards. It only indexes them by name, and
// so is cheap enough for each change of a pod.
func (s *Server) SetServices(services []snapshot.Service) {
	s.update(func(next *state) { next.zone.services = newIndex(services) })
}

// SetConfig replaces the configuration. With other upstreams, all that the last ones have said is forgotten.
func (s *Server) SetConfig(config snapshot.DNS) {
	s.update(func(next *state) {
		next.zone.origin, next.zone.namespaces = dns.CanonicalName(config.Domain), config.Namespaces
		if !slices.Equal(config.Upstreams, next.forwarder.addresses()) {
			next.forwarder = newForwarder(config.Upstreams, s.log, &s.counters.upstreamFailures)
		}
	})
}

func (s *Server) update(change func(*state)) {
	s.updating.Lock()
	defer s.updating.Unlock()
	next := *s.state.Load()
	change(&next)
	s.state.Store(&next)
}

// A client is where the response to a query goes.
type client interface {
	// limit is the size of the longest response, for a query that has offered to take so many bytes.
	limit(offered int) int
	// send may be called from several goroutines. A client that has gone is not an error.
	send(response []byte)
}

// serve answers one message. It keeps nothing of packet, and does not wait for an upstream: such an answer joins later.
func (s *Server) serve(packet []byte, to client, later *sync.WaitGroup) {
	r, rcode := parseRequest(packet)
	if r == nil {
		return
	}
	finish := func(a answer) {
		response, rcode := r.pack(a, to.limit(r.offered()))
		s.counters.count(a.source, rcode)
		to.send(response)
	}
	if rcode != dns.RcodeSuccess {
		finish(answer{source: fromNowhere, rcode: rcode})
		return
	}
	now, q := s.state.Load(), r.question()
	own, outside := now.zone.resolve(q.name, q.qtype)
	if outside == "" {
		finish(own)
		return
	}
	q.name = outside
	if cached, ok := now.forwarder.cached(q); ok {
		finish(own.followedBy(cached))
		return
	}
	select {
	case s.waiting <- struct{}{}:
		later.Go(func() {
			forwarded := now.forwarder.resolve(q)
			<-s.waiting
			finish(own.followedBy(forwarded))
		})
	default:
		finish(answer{source: fromNowhere, rcode: dns.RcodeServerFailure})
	}
}
