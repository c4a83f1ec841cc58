package dns

import (
	"container/list"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

const someSOA = "com. 900 SOA ns.com. mail.com. 1 2 3 4 20"

func TestUpstreamThatCannotAnswerIsPassedOver(t *testing.T) {
	t.Parallel()
	failing := func(rcode int) netip.AddrPort {
		return startResolver(t, func(query *dns.Msg, _ bool) *dns.Msg { return reply(query, rcode) })
	}
	packets, _, closed := listen(t) // its TCP port stays taken, so no other test gets it
	_ = packets.Close()
	for name, test := range map[string]struct {
		first   netip.AddrPort
		want    string
		suspect bool
	}{
		"closed":    {closed, "NOERROR, A 192.0.2.2", true},
		"silent":    {startResolver(t, silent), "NOERROR, A 192.0.2.2", true},
		"failing":   {failing(dns.RcodeServerFailure), "NOERROR, A 192.0.2.2", false},
		"refusing":  {failing(dns.RcodeRefused), "NOERROR, A 192.0.2.2", false},
		"denying":   {failing(dns.RcodeNameError), "NXDOMAIN", false},
		"answering": {startResolver(t, answering("192.0.2.1")), "NOERROR, A 192.0.2.1", false},
		"answering another question": {startResolver(t, func(asked *dns.Msg, _ bool) *dns.Msg {
			asked.Question[0].Name = "example.org."
			return reply(asked, dns.RcodeSuccess, "@ 300 A 192.0.2.1")
		}), "NOERROR, A 192.0.2.2", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			second := silent // or on a busy machine it might overtake a first that answers
			if test.want == "NOERROR, A 192.0.2.2" {
				second = answering("192.0.2.2")
			}
			s := run(t, newShop(test.first, startResolver(t, second)))
			s.expect("example.com A", test.want)
			isLast := func() bool { return s.state.Load().forwarder.byPreference()[1].address == test.first }
			for deadline := time.Now().Add(longWait); isLast() != test.suspect; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("it is asked last: %t", isLast())
				}
			}
		})
	}
}

func TestOnlyUpstreamIsAskedInTheWayThatItNeeds(t *testing.T) {
	t.Parallel()
	var queries atomic.Int32
	for name, respond := range map[string]func(*dns.Msg, bool) *dns.Msg{
		"again": func(query *dns.Msg, overTCP bool) *dns.Msg {
			if queries.Add(1) == 1 {
				return nil
			}
			return answering("192.0.2.1")(query, overTCP)
		},
		"over TCP": func(query *dns.Msg, overTCP bool) *dns.Msg {
			response := answering(map[bool]string{true: "192.0.2.1", false: "192.0.2.9"}[overTCP])(query, overTCP)
			response.Truncated = !overTCP
			return response
		},
		"without EDNS": func(query *dns.Msg, overTCP bool) *dns.Msg {
			if query.IsEdns0() != nil {
				return new(dns.Msg).SetRcodeFormatError(query)
			}
			return answering("192.0.2.1")(query, overTCP)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, newShop(startResolver(t, respond))).expect("example.com A", "NOERROR, A 192.0.2.1")
		})
	}
}

func TestAnswersAreKeptUntilTheUpstreamsChange(t *testing.T) {
	s := run(t, newShop(startResolver(t, answering("192.0.2.1"))))
	s.expect("example.com A", "NOERROR, A 192.0.2.1")
	s.SetServices(shop())
	s.SetConfig(snapshot.DNS{Domain: "edge.test", Upstreams: s.state.Load().forwarder.addresses()})
	s.expect("EXAMPLE.com A", "NOERROR, A 192.0.2.1")
	s.expect("outside.shop.svc.edge.test A", "NOERROR, A 192.0.2.1, CNAME example.com.")
	if s.responsesFrom("cache") != 2 || s.Counters().CacheBytes == 0 {
		t.Errorf("the counters are %+v", s.Counters())
	}
	s.SetConfig(snapshot.DNS{Domain: "edge.test", Upstreams: []netip.AddrPort{startResolver(t, answering("192.0.2.2"))}})
	s.expect("example.com A", "NOERROR, A 192.0.2.2")
	s.SetConfig(snapshot.DNS{Domain: "edge.test"})
	s.expect("example.com A", "SERVFAIL")
	s.expect("outside.shop.svc.edge.test A", "SERVFAIL")
}

func TestOnlyAClientThatAsksHearsOfDNSSEC(t *testing.T) {
	s := run(t, newShop(startResolver(t, func(query *dns.Msg, _ bool) *dns.Msg {
		response := reply(query, dns.RcodeSuccess, "@ 300 A 192.0.2.1")
		if response.AuthenticatedData = true; query.IsEdns0().Do() {
			response.Answer = append(response.Answer, reply(query, 0, "@ 300 RRSIG A 13 2 300 20300101000000 20200101000000 1 com. AAAA").Answer...)
		}
		return response.SetEdns0(4096, true)
	})))
	for _, wanted := range []bool{true, false} {
		response := s.exchange("udp", query("example.com A").SetEdns0(udpSize, wanted))
		if response.AuthenticatedData != wanted || (len(response.Answer) == 2) != wanted || len(response.Extra) != 1 || response.IsEdns0().Do() != wanted {
			t.Errorf("with DO %t:\n%s", wanted, response)
		}
	}
}

// The upstream does as a Pi-hole that has the cluster's name server for its own: it passes each query on, and once more if that fails.
func TestLoopThroughAnUpstreamDiesOut(t *testing.T) {
	t.Parallel()
	s := run(t, newShop())
	var queries atomic.Int32
	var passing sync.RWMutex
	pihole := startResolver(t, func(query *dns.Msg, _ bool) *dns.Msg {
		passing.RLock()
		defer passing.RUnlock()
		queries.Add(1)
		s.exchange("udp", query)
		return s.exchange("udp", query)
	})
	s.SetConfig(snapshot.DNS{Domain: "edge.test", Upstreams: []netip.AddrPort{pihole}})
	s.expect("example.com A", "SERVFAIL")
	passing.Lock()
	defer passing.Unlock()
	if got := queries.Load(); got == 0 || got > attempts {
		t.Errorf("one query has made %d", got)
	}
}

func TestHowLongAResponseIsKept(t *testing.T) {
	for _, test := range []struct {
		rcode   int
		records []string
		want    uint32
	}{
		{dns.RcodeSuccess, []string{"@ 86400 A 192.0.2.1"}, maxTTL},
		{dns.RcodeSuccess, []string{"@ 7 CNAME example.org.", "example.org. 20 A 192.0.2.1"}, 7},
		{dns.RcodeSuccess, []string{"@ 0 A 192.0.2.1"}, 0},
		{dns.RcodeSuccess, []string{someSOA}, 20},
		{dns.RcodeNameError, []string{someSOA}, 20},
		{dns.RcodeNameError, []string{"com. 3 SOA ns.com. mail.com. 1 2 3 4 20"}, 3},
		{dns.RcodeNameError, nil, 0},
		{dns.RcodeSuccess, []string{"@ 300 CNAME example.org."}, 0},
	} {
		q, c, start := question{name: "example.com.", qtype: dns.TypeA}, cache{byQuestion: map[question]*list.Element{}}, time.Now()
		c.put(newEntry(q, reply(query("example.com A"), test.rcode, test.records...).SetEdns0(udpSize, false), start))
		for age := range test.want {
			now := start.Add(time.Duration(age)*time.Second + time.Millisecond)
			e := c.get(q, now)
			if e == nil {
				t.Fatalf("%v is gone after %d s", test.records, age)
			}
			if a := e.answer(fromCache, now); a.rcode != test.rcode || len(a.all()) != len(test.records) || a.all()[0].Header().Ttl != test.want-age {
				t.Fatalf("after %d s, %v is %v", age, test.records, a.all())
			}
		}
		if c.get(q, start.Add(time.Duration(test.want)*time.Second)) != nil {
			t.Errorf("%v outlasts %d s", test.records, test.want)
		}
	}
}

func TestCacheStaysWithinItsSizeAndKeepsWhatIsUsed(t *testing.T) {
	c, now := cache{byQuestion: map[question]*list.Element{}}, time.Now()
	put := func(name string, at time.Time) {
		c.put(&entry{question: question{name: name}, message: make([]byte, 1000), received: at, ttl: maxTTL})
	}
	put("used", now)
	for i := range 5000 {
		if put(fmt.Sprint(i), now); c.get(question{name: "used"}, now) == nil || c.size > cacheSize || len(c.byQuestion) != c.byUse.Len() {
			t.Fatalf("after %d entries, %d of them take %d bytes", i, len(c.byQuestion), c.size)
		}
	}
	if put("late", now.Add(maxTTL*time.Second)); len(c.byQuestion) != 1 || c.size != c.get(question{name: "late"}, now.Add(maxTTL*time.Second)).size() {
		t.Errorf("when all others have expired, %d entries take %d bytes", len(c.byQuestion), c.size)
	}
}
