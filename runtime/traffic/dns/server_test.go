package dns

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestResponseIsCutToWhatItsClientTakes(t *testing.T) {
	s := run(t, newShop())
	for _, test := range []struct {
		network string
		offered uint16
		records int
	}{{"udp", 0, 29}, {"udp", 100, 28}, {"udp", 1232, 73}, {"udp", 4096, 200}, {"tcp", 0, 200}} {
		m := query("crowd.shop.svc.edge.test A")
		if test.offered > 0 {
			m.SetEdns0(test.offered, false)
		}
		response := s.exchange(test.network, m)
		if len(response.Answer) != test.records || response.Truncated != (test.records < 200) || (response.IsEdns0() != nil) != (test.offered > 0) {
			t.Errorf("%+v: got %d records, with %+v and %v", test, len(response.Answer), response.MsgHdr, response.Extra)
		}
	}
}

func TestMessageThatIsNoOrdinaryQueryIsTurnedAway(t *testing.T) {
	s := newShop()
	edited := func(edit func(*dns.Msg)) []byte {
		m := query("web.shop.svc.edge.test A")
		edit(m)
		return pack(t, m)
	}
	const nothing = -1
	for name, test := range map[string]struct {
		packet []byte
		rcode  int
	}{
		"a response":      {edited(func(m *dns.Msg) { m.Response = true }), nothing},
		"half a header":   {make([]byte, 6), nothing},
		"half a question": {edited(func(*dns.Msg) {})[:20], dns.RcodeFormatError},
		"no question":     {edited(func(m *dns.Msg) { m.Question = nil }), dns.RcodeFormatError},
		"two questions":   {edited(func(m *dns.Msg) { m.Question = append(m.Question, m.Question...) }), dns.RcodeFormatError},
		"an update":       {edited(func(m *dns.Msg) { m.Opcode = dns.OpcodeUpdate }), dns.RcodeNotImplemented},
		"a transfer":      {edited(func(m *dns.Msg) { m.Question[0].Qtype = dns.TypeAXFR }), dns.RcodeRefused},
		"another class":   {edited(func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS }), dns.RcodeRefused},
		"a later EDNS":    {edited(func(m *dns.Msg) { m.SetEdns0(1232, false).IsEdns0().SetVersion(1) }), dns.RcodeBadVers},
	} {
		responses, got := make(recorder, 1), nothing
		if s.serve(test.packet, responses, nil); len(responses) > 0 {
			got = unpack(t, <-responses).Rcode
		}
		if got != test.rcode {
			t.Errorf("%s gets the code %d, not %d", name, got, test.rcode)
		}
	}
}

func FuzzAnyPacketGetsAWellFormedResponseOrNone(f *testing.F) {
	for _, question := range []string{"_sql._tcp.db.shop.svc.edge.test SRV", `\..\..shop.svc.edge.test A`, `\.edge.test A`, "5.0.86.10.in-addr.arpa PTR", ". NS"} {
		f.Add(pack(f, query(question).SetEdns0(1232, true)))
	}
	s := newShop()
	f.Fuzz(func(t *testing.T, packet []byte) {
		responses, later := make(recorder, 1), new(sync.WaitGroup)
		s.serve(packet, responses, later)
		if later.Wait(); len(responses) > 0 && !unpack(t, <-responses).Response {
			t.Error("it has got a query")
		}
	})
}

func TestClusterNamesAreAnsweredWhileTooManyQueriesWait(t *testing.T) {
	t.Parallel()
	upstream, _, release := held(t)
	s, later := newShop(upstream), new(sync.WaitGroup)
	defer later.Wait()
	defer release()
	for range maxWaiting {
		s.serve(pack(t, query("example.com A")), make(recorder, 1), later)
	}
	for question, want := range map[string]string{"example.org A": "SERVFAIL", "plain.shop.svc.edge.test A": "NOERROR, A 10.86.0.6"} {
		responses := make(recorder, 1)
		if s.serve(pack(t, query(question)), responses, later); len(responses) == 0 || spell(unpack(t, <-responses)) != want {
			t.Errorf("%s has not got %s at once", question, want)
		}
	}
}

func TestConnectionAnswersAQueryThatIsBehindASlowOne(t *testing.T) {
	t.Parallel()
	upstream, _, release := held(t)
	s := run(t, newShop(upstream))
	conn, err := dns.Dial("tcp", s.address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, question := range []string{"example.com A", "plain.shop.svc.edge.test A"} {
		if err := conn.WriteMsg(query(question)); err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range []string{"NOERROR, A 10.86.0.6", "NOERROR, A 192.0.2.1"} {
		if response, err := conn.ReadMsg(); err != nil || spell(response) != want {
			t.Fatalf("got %v (%v), want %s", response, err, want)
		}
		release()
	}
}

// The server closes a socket, and ends its process, as soon as these calls have returned.
func TestQueryThatHasBeenReadIsAnsweredAfterTheSocketsStop(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"udp", "tcp"} {
		upstream, asked, release := held(t)
		packets, streams, address := listen(t)
		s := running{newShop(upstream), t, address}
		var serving, client sync.WaitGroup
		serving.Go(func() { s.ServeUDP(packets); _ = packets.Close() })
		serving.Go(func() { s.ServeTCP(streams) })
		client.Go(func() {
			if got := spell(s.exchange(network, query("example.com A"))); got != "NOERROR, A 192.0.2.1" {
				t.Errorf("over %s the client gets %s", network, got)
			}
		})
		<-asked
		_, _ = packets.SetReadDeadline(time.Now()), streams.Close()
		time.AfterFunc(100*time.Millisecond, release)
		serving.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), longWait)
		if s.Drain(ctx); ctx.Err() != nil || s.responsesFrom("upstream") != 1 {
			t.Errorf("over %s, Drain ends with %v, after %v", network, ctx.Err(), s.Counters())
		}
		cancel()
		client.Wait()
	}
}

func BenchmarkSetFiveHundredServices(b *testing.B) {
	s, services := newShop(), shop()
	for i := range 500 {
		services = append(services, services[0])
		services[len(services)-1].Name = fmt.Sprint("web-", i)
	}
	for b.Loop() {
		s.SetServices(services)
	}
}
