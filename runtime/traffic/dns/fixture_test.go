package dns

import (
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

// longWait is for what must happen, however busy the machine is.
const longWait = time.Minute

var ip = netip.MustParseAddr

func shop() []snapshot.Service {
	sql := []snapshot.Port{{Name: "sql", Protocol: "TCP", Number: 5432}}
	services := []snapshot.Service{
		{
			Name: "web", ClusterIPs: []netip.Addr{ip("10.86.0.5"), ip("fd00:86::5")},
			Ports:     []snapshot.Port{{Name: "http", Protocol: "TCP", Number: 80}, {Name: "quic", Protocol: "UDP", Number: 443}},
			Endpoints: []snapshot.Endpoint{{Address: ip("10.87.0.9")}, {Address: ip("fd00:87::")}},
		},
		{Name: "plain", ClusterIPs: []netip.Addr{ip("10.86.0.6")}, Ports: []snapshot.Port{{Protocol: "TCP", Number: 80}}, Endpoints: []snapshot.Endpoint{{Address: ip("10.86.0.6")}}},
		{Name: "db", Ports: sql, Endpoints: []snapshot.Endpoint{
			{Address: ip("10.87.0.2"), Hostname: "db-0", Ports: sql}, {Address: ip("fd00:87::2"), Hostname: "db-0", Ports: sql},
			{Address: ip("10.87.0.3"), Ports: sql, Stopping: true},
		}},
		{Name: "on-host", Endpoints: []snapshot.Endpoint{{Address: ip("192.0.2.2")}, {Address: ip("192.0.2.2")}}},
		{Name: "empty", Ports: sql},
		{Name: "alias", ExternalName: "plain.shop.svc.edge.test"},
		{Name: "dangling", ExternalName: "gone.shop.svc.edge.test."},
		{Name: "circle", ExternalName: "circle.shop.svc.edge.test"},
		{Name: "outside", ExternalName: "example.com"},
		{Name: "too-long", ExternalName: strings.Repeat("a", 64) + ".shop.svc.edge.test"},
		{Name: "crowd"},
	}
	for i := range services {
		services[i].Namespace = "shop"
	}
	crowd := &services[len(services)-1]
	for i := range byte(200) {
		crowd.Endpoints = append(crowd.Endpoints, snapshot.Endpoint{Address: netip.AddrFrom4([4]byte{10, 87, 1, i})})
	}
	return services
}

// listen opens UDP and TCP on one port of loopback, until the test ends.
func listen(t testing.TB) (*net.UDPConn, net.Listener, netip.AddrPort) {
	for {
		streams, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = streams.Close() })
		address := streams.Addr().(*net.TCPAddr).AddrPort()
		if packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address)); err == nil {
			t.Cleanup(func() { _ = packets.Close() })
			return packets, streams, address
		}
	}
}

// running is a Server on its sockets.
type running struct {
	*Server
	t       *testing.T
	address netip.AddrPort
}

func newShop(upstreams ...netip.AddrPort) *Server {
	s := New(slog.New(slog.DiscardHandler))
	s.SetServices(shop())
	s.SetConfig(snapshot.DNS{Domain: "edge.test", Namespaces: []string{"idle"}, Upstreams: upstreams})
	return s
}

func run(t *testing.T, s *Server) running {
	packets, streams, address := listen(t)
	go s.ServeUDP(packets)
	go s.ServeTCP(streams)
	return running{s, t, address}
}

// query takes a name and a type, as in "example.com A".
func query(question string) *dns.Msg {
	name, qtype, _ := strings.Cut(question, " ")
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[qtype])
}

func (r running) exchange(network string, m *dns.Msg) *dns.Msg {
	r.t.Helper()
	response, _, err := (&dns.Client{Net: network, Timeout: longWait}).Exchange(m, r.address.String())
	if err != nil {
		r.t.Errorf("%v: %v", m.Question, err)
		return new(dns.Msg)
	}
	return response
}

func (r running) expect(question, want string) {
	r.t.Helper()
	if got := spell(r.exchange("udp", query(question))); got != want {
		r.t.Errorf("%s:\n got %s\nwant %s", question, got, want)
	}
}

func (r running) responsesFrom(source string) (count uint64) {
	for _, responses := range r.Counters().Responses {
		if responses.Source == source {
			count += responses.Count
		}
	}
	return count
}

// spell gives a response's code, its answers in the order of the alphabet, its SOA's zone and, after a plus, its additions.
func spell(m *dns.Msg) string {
	values := func(records []dns.RR, prefix string) (all []string) {
		for _, record := range records {
			if fields := strings.Fields(record.String()); record.Header().Rrtype == dns.TypeSOA {
				all = append(all, "SOA "+record.Header().Name)
			} else if record.Header().Rrtype != dns.TypeOPT {
				all = append(all, prefix+strings.Join(fields[3:], " "))
			}
		}
		return slices.Sorted(slices.Values(all))
	}
	all := slices.Concat([]string{dns.RcodeToString[m.Rcode]}, values(m.Answer, ""), values(m.Ns, ""), values(m.Extra, "+"))
	return strings.ReplaceAll(strings.Join(all, ", "), ".shop.svc.edge.test.", "~")
}

// startResolver runs an upstream. It stays silent when respond gives nil.
func startResolver(t *testing.T, respond func(query *dns.Msg, overTCP bool) *dns.Msg) netip.AddrPort {
	packets, streams, address := listen(t)
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: streams}} {
		server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			if response := respond(query, server.Listener != nil); response != nil {
				_ = w.WriteMsg(response)
			}
		})
		go func() { _ = server.ActivateAndServe() }() // until its socket is closed
	}
	return address
}

// reply takes records as in a zone file, in which "@" is the name that was asked for.
func reply(query *dns.Msg, rcode int, records ...string) *dns.Msg {
	response := new(dns.Msg).SetRcode(query, rcode)
	for _, text := range records {
		record, err := dns.NewRR(strings.Replace(text, "@", query.Question[0].Name, 1))
		switch {
		case err != nil:
			panic(fmt.Sprint(text, ": ", err))
		case record.Header().Rrtype == dns.TypeSOA:
			response.Ns = append(response.Ns, record)
		default:
			response.Answer = append(response.Answer, record)
		}
	}
	return response
}

func answering(address string) func(*dns.Msg, bool) *dns.Msg {
	return func(query *dns.Msg, _ bool) *dns.Msg { return reply(query, dns.RcodeSuccess, "@ 300 A "+address) }
}

func silent(*dns.Msg, bool) *dns.Msg { return nil }

// held answers once release is called. asked is closed at the first query.
func held(t *testing.T) (address netip.AddrPort, asked <-chan struct{}, release func()) {
	first, released := make(chan struct{}), make(chan struct{})
	announce, release := sync.OnceFunc(func() { close(first) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return startResolver(t, func(query *dns.Msg, _ bool) *dns.Msg {
		announce()
		<-released
		return reply(query, dns.RcodeSuccess, "@ 300 A 192.0.2.1")
	}), first, release
}

// recorder is a client that keeps its responses.
type recorder chan []byte

func (recorder) limit(offered int) int  { return offered }
func (r recorder) send(response []byte) { r <- response }

func pack(t testing.TB, m *dns.Msg) []byte {
	packet, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func unpack(t testing.TB, packet []byte) *dns.Msg {
	m := new(dns.Msg)
	if err := m.Unpack(packet); err != nil {
		t.Fatal(err)
	}
	return m
}
