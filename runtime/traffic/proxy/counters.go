package proxy

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

type ingressName struct{ namespace, name string }

type requestCounters struct {
	byClass   [5]atomic.Uint64
	byLatency [len(snapshot.LatencyBounds)]atomic.Uint64
	micros    atomic.Int64
}

func (c *requestCounters) observe(status int, latency time.Duration) {
	c.byClass[min(max(status/100, 1), len(c.byClass))-1].Add(1)
	c.micros.Add(latency.Microseconds())
	if i, _ := slices.BinarySearch(snapshot.LatencyBounds[:], latency.Seconds()); i < len(c.byLatency) {
		c.byLatency[i].Add(1)
	}
}

func (c *requestCounters) read(of ingressName) snapshot.RequestCounters {
	read := snapshot.RequestCounters{Namespace: of.namespace, Ingress: of.name, Seconds: float64(c.micros.Load()) / 1e6}
	for i := range c.byLatency { // first, so that they never add up to more than the classes
		read.ByLatency[i] = c.byLatency[i].Load()
	}
	for i := range c.byClass {
		read.ByClass[i] = c.byClass[i].Load()
	}
	return read
}

// Counters has those of an Ingress for as long as it has routes.
func (p *Proxy) Counters() snapshot.IngressCounters {
	counters := snapshot.IngressCounters{Retries: p.retries.Load(), Requests: []snapshot.RequestCounters{p.unmatched.read(ingressName{})}}
	counters.Connections, counters.ShedConnections = p.clients.counts()
	for name, c := range p.config.Load().counters {
		counters.Requests = append(counters.Requests, c.read(name))
	}
	slices.SortFunc(counters.Requests, func(a, b snapshot.RequestCounters) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Ingress, b.Ingress))
	})
	return counters
}
