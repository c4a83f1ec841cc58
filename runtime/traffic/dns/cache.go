package dns

import (
	"container/list"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	cacheSize = 2 << 20
	// entryOverhead is what an entry takes beside its name and its message, in the list and the map.
	entryOverhead = 256
	// maxTTL is short because what a resolver says can change with no change of resolv.conf, as when a VPN comes up.
	maxTTL = 30
	// failureTTL is for a question that no upstream has answered.
	failureTTL = 2
)

// An entry is an upstream's answer in its wire form, whose size is known and which any number of queries can share.
type entry struct {
	question question
	message  []byte
	received time.Time
	ttl      uint32
}

func newEntry(q question, response *dns.Msg, now time.Time) *entry {
	isOPT := func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeOPT } // it is for one hop
	response.Extra, response.Compress = slices.DeleteFunc(response.Extra, isOPT), true
	message, err := response.Pack()
	if err != nil {
		return newFailure(q, now)
	}
	return &entry{question: q, message: slices.Clone(message), received: now, ttl: ttlOf(response, q.qtype)}
}

func newFailure(q question, now time.Time) *entry {
	return &entry{question: q, received: now, ttl: failureTTL}
}

// ttlOf is the shortest of a response. A denial lasts as long as its SOA says, and without one is not kept (RFC 2308).
func ttlOf(response *dns.Msg, qtype uint16) uint32 {
	shortest, keep := uint32(maxTTL), false
	for _, record := range response.Answer {
		keep = keep || record.Header().Rrtype == qtype
	}
	for _, record := range response.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			shortest, keep = min(shortest, soa.Minttl), true
		}
	}
	if !keep {
		return 0
	}
	for _, record := range slices.Concat(response.Answer, response.Ns, response.Extra) {
		shortest = min(shortest, record.Header().Ttl)
	}
	return shortest
}

func (e *entry) size() int { return entryOverhead + len(e.question.name) + len(e.message) }

// left is how many seconds the entry may still be kept.
func (e *entry) left(now time.Time) uint32 {
	return e.ttl - uint32(min(now.Sub(e.received)/time.Second, time.Duration(e.ttl)))
}

// answer gives every record the time that the entry has left.
func (e *entry) answer(from source, now time.Time) answer {
	var m dns.Msg
	if e.message == nil || m.Unpack(e.message) != nil {
		return answer{source: from, rcode: dns.RcodeServerFailure}
	}
	a := answer{source: from, rcode: m.Rcode, records: m.Answer, authority: m.Ns, additional: m.Extra, authentic: m.AuthenticatedData}
	for _, record := range a.all() {
		record.Header().Ttl = e.left(now)
	}
	return a
}

// A cache drops the entries that were used longest ago, to stay within cacheSize. It is not safe for concurrent use.
type cache struct {
	byQuestion map[question]*list.Element
	byUse      list.List // of *entry, the latest first
	size       int
}

func (c *cache) get(q question, now time.Time) *entry {
	element := c.byQuestion[q]
	if element == nil || element.Value.(*entry).left(now) == 0 {
		return nil
	}
	c.byUse.MoveToFront(element)
	return element.Value.(*entry)
}

func (c *cache) put(e *entry) {
	if old := c.byQuestion[e.question]; old != nil {
		c.remove(old)
	}
	if e.ttl == 0 {
		return
	}
	c.byQuestion[e.question] = c.byUse.PushFront(e)
	c.size += e.size()
	// What has expired goes too, so that the cache is only as big as the last maxTTL seconds call for.
	for c.size > cacheSize || c.byUse.Back().Value.(*entry).left(e.received) == 0 {
		c.remove(c.byUse.Back())
	}
}

func (c *cache) remove(element *list.Element) {
	e := c.byUse.Remove(element).(*entry)
	delete(c.byQuestion, e.question)
	c.size -= e.size()
}
