package proxy

import (
	"hash/fnv"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// lastAnswersTimeout is how long a change of the Services waits for the endpoints that it removes.
const lastAnswersTimeout = 500 * time.Millisecond

type servicePort struct{ namespace, service, port string }

// A pool is the ready endpoints of one port of a Service.
type pool struct {
	members atomic.Pointer[[]*endpoint]
	turn    atomic.Uint32
}

func (p *pool) endpoints() []*endpoint {
	if members := p.members.Load(); members != nil {
		return *members
	}
	return nil
}

// acquire picks an endpoint that has not been tried, or nil. The caller must release it.
// A client's address, if it is given, decides in place of the turn.
func (p *pool) acquire(client string, tried []*endpoint) *endpoint {
	for {
		e := p.pick(client, tried)
		if e == nil || e.acquire() { // if it has just left, the pool is already without it
			return e
		}
	}
}

// pick takes one that has lately refused a connection only if there is no other.
func (p *pool) pick(client string, tried []*endpoint) (lastResort *endpoint) {
	candidates, first := p.endpoints(), uint(0)
	if client != "" {
		candidates = byAffinity(candidates, client)
	} else {
		first = uint(p.turn.Add(1))
	}
	for i := range uint(len(candidates)) {
		switch e := candidates[(first+i)%uint(len(candidates))]; {
		case slices.Contains(tried, e):
		case e.suspect():
			lastResort = e
		default:
			return e
		}
	}
	return lastResort
}

// byAffinity is rendezvous hashing: it needs no memory of clients, and gives the same order in the next process.
func byAffinity(endpoints []*endpoint, client string) []*endpoint {
	score := func(e *endpoint) int {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(e.host + client)) // it cannot fail
		sum := hash.Sum64()
		return int((sum ^ sum>>32) * 0x9e3779b97f4a7c15 >> 34) // FNV alone ranks similar inputs alike
	}
	return slices.SortedFunc(slices.Values(endpoints), func(a, b *endpoint) int { return score(a) - score(b) })
}

// update keeps the endpoints that stay, with their connections, and returns those that have left.
func (p *pool) update(addresses []netip.AddrPort) (left []*endpoint) {
	known := map[netip.AddrPort]*endpoint{}
	for _, e := range p.endpoints() {
		known[e.address] = e
	}
	members := make([]*endpoint, len(addresses))
	for i, address := range addresses {
		if members[i] = known[address]; members[i] == nil {
			members[i] = newEndpoint(address)
		}
		delete(known, address)
	}
	p.members.Store(&members)
	for _, e := range known {
		e.retire()
		left = append(left, e)
	}
	return left
}

func updatePools(pools map[servicePort]*pool, services []snapshot.Service) (left []*endpoint) {
	if len(pools) == 0 {
		return nil
	}
	byName := make(map[servicePort]snapshot.Service, len(services))
	for _, s := range services {
		byName[servicePort{namespace: s.Namespace, service: s.Name}] = s
	}
	for key, p := range pools {
		service := byName[servicePort{namespace: key.namespace, service: key.service}]
		left = append(left, p.update(readyAddresses(service, key.port))...)
	}
	return left
}

// readyAddresses keeps to one IP family, the Service's first if it can: many programs in dual-stack pods listen on only that.
func readyAddresses(service snapshot.Service, portName string) []netip.AddrPort {
	wantIPv4 := len(service.ClusterIPs) == 0 || service.ClusterIPs[0].Is4()
	var preferred, others []netip.AddrPort
	for _, e := range service.Endpoints {
		i := slices.IndexFunc(e.Ports, func(p snapshot.Port) bool { return p.Name == portName && p.Protocol == "TCP" })
		switch {
		case i < 0 || e.Stopping:
		case e.Address.Is4() == wantIPv4:
			preferred = append(preferred, netip.AddrPortFrom(e.Address, e.Ports[i].Number))
		default:
			others = append(others, netip.AddrPortFrom(e.Address, e.Ports[i].Number))
		}
	}
	if len(preferred) == 0 {
		return others
	}
	return preferred
}

// awaitAnswers covers the request that is in a socket's buffer when its server is told to stop. Few servers read that one,
// and a POST cannot be sent again.
func awaitAnswers(left []*endpoint) {
	if len(left) == 0 {
		return
	}
	timeout := time.NewTimer(lastAnswersTimeout)
	defer timeout.Stop()
	for _, e := range left {
		select {
		case <-e.answered:
		case <-timeout.C:
			return
		}
	}
}
