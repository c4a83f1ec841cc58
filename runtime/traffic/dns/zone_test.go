package dns

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/minilet/minilet/runtime/traffic/snapshot"
)

func TestClusterNames(t *testing.T) {
	const noName, noRecord = "NXDOMAIN, SOA edge.test.", "NOERROR, SOA edge.test."
	reverse := func(address string) string { name, _ := dns.ReverseAddr(address); return name }
	s := run(t, newShop(startResolver(t, answering("192.0.2.1"))))
	for question, want := range map[string]string{ // ~ is .shop.svc.edge.test.
		"web~ A":      "NOERROR, A 10.86.0.5",
		"web~ AAAA":   "NOERROR, AAAA fd00:86::5",
		"web~ MX":     noRecord,
		"web~ CNAME":  noRecord,
		"plain~ AAAA": noRecord,
		"gone~ A":     noName,
		"*~ A":        noName,

		"_http._tcp.web~ SRV":   "NOERROR, SRV 0 100 80 web~, +A 10.86.0.5, +AAAA fd00:86::5",
		"web~ SRV":              "NOERROR, SRV 0 100 443 web~, SRV 0 100 80 web~, +A 10.86.0.5, +AAAA fd00:86::5",
		"_http._udp.web~ SRV":   noName,
		"http.tcp.web~ SRV":     noName,
		"x._http._tcp.web~ SRV": noName,
		"_udp.web~ SRV":         noRecord,
		"_tcp.plain~ SRV":       noName,
		"_._tcp.plain~ SRV":     noName,

		"db~ A":                "NOERROR, A 10.87.0.2, A 10.87.0.3",
		"db-0.db~ AAAA":        "NOERROR, AAAA fd00:87::2",
		"10-87-0-3.db~ A":      "NOERROR, A 10.87.0.3",
		"10-87-0-2.db~ A":      noName,
		"10-87-0-9.web~ A":     "NOERROR, A 10.87.0.9",
		"fd00-87--0.web~ AAAA": "NOERROR, AAAA fd00:87::",
		"_sql._tcp.db~ SRV":    "NOERROR, SRV 0 100 5432 10-87-0-3.db~, SRV 0 100 5432 db-0.db~, +A 10.87.0.2, +A 10.87.0.3, +AAAA fd00:87::2",
		"on-host~ A":           "NOERROR, A 192.0.2.2",
		"on-host~ SRV":         noRecord,
		"empty~ A":             noName,

		"alias~ A":        "NOERROR, A 10.86.0.6, CNAME plain~",
		"alias~ AAAA":     "NOERROR, CNAME plain~, SOA edge.test.",
		"alias~ CNAME":    "NOERROR, CNAME plain~",
		"x.alias~ A":      noName,
		"dangling~ A":     "NXDOMAIN, CNAME gone~, SOA edge.test.",
		"outside~ A":      "NOERROR, A 192.0.2.1, CNAME example.com.",
		"circle~ A":       "SERVFAIL",
		"too-long~ CNAME": "SERVFAIL",

		reverse("10.86.0.6") + " PTR":  "NOERROR, PTR plain~",
		reverse("fd00:86::5") + " PTR": "NOERROR, PTR web~",
		reverse("10.87.0.2") + " PTR":  "NOERROR, PTR db-0.db~",
		reverse("192.0.2.2") + " PTR":  "NOERROR, PTR 192-0-2-2.on-host~",
		reverse("10.86.0.6") + " A":    "NOERROR, SOA 6.0.86.10.in-addr.arpa.",
		reverse("192.0.2.3") + " A":    "NOERROR, A 192.0.2.1",

		"1-2-3-4.idle.pod.edge.test A":     "NOERROR, A 1.2.3.4",
		"fd00--1.shop.pod.edge.test AAAA":  "NOERROR, AAAA fd00::1",
		"1-2-3-4.idle.pod.edge.test AAAA":  noRecord,
		"1-2-3-256.idle.pod.edge.test A":   noName,
		"x.1-2-3-4.idle.pod.edge.test A":   noName,
		"1-2-3-4.missing.pod.edge.test A":  noName,
		"dns-version.edge.test TXT":        `NOERROR, TXT "1.1.0"`,
		"edge.test SOA":                    "NOERROR, SOA edge.test.",
		"edge.test NS":                     "NOERROR, NS kube-dns.kube-system.svc.edge.test.",
		"svc.edge.test A":                  noRecord,
		"idle.svc.edge.test A":             noRecord,
		"missing.svc.edge.test A":          noName,
		"example.com.edge.test A":          noName,
		"web.shop.svc.cluster.local A":     "NOERROR, A 192.0.2.1",
		"web.shop.svc.cutting-edge.test A": "NOERROR, A 192.0.2.1",
	} {
		s.expect(strings.Replace(question, "~", ".shop.svc.edge.test.", 1), want)
	}
}

// A C library tries each search domain before a name with fewer than five dots, and musl stops at the first failure.
func TestFullNameIsFoundThroughTheSearchListWithNoUpstream(t *testing.T) {
	s := run(t, newShop())
	for _, name := range []string{"plain.shop.svc.edge.test", "10-86-0-6.shop.pod.edge.test"} {
		for _, domain := range []string{"shop.svc.edge.test", "svc.edge.test", "edge.test", "lan", "fritz.box"} {
			if got := spell(s.exchange("udp", query(name+"."+domain+" A"))); !strings.HasPrefix(got, "NXDOMAIN, SOA ") {
				t.Errorf("%s in %s gets %s", name, domain, got)
			}
		}
		s.expect(name+" A", "NOERROR, A 10.86.0.6")
	}
	s.expect("shop.svc.edge.testing.lan A", "SERVFAIL")
}

func TestAddressesNeedNoDomain(t *testing.T) {
	for name, want := range map[string]string{"plain.shop": "[10.86.0.6]", "db-0.db.shop": "[10.87.0.2 fd00:87::2]", "alias.shop": "[]", "gone.shop": "[]"} {
		if got := fmt.Sprint(Addresses(shop())(name)); got != want {
			t.Errorf("%s has %s, not %s", name, got, want)
		}
	}
}

func TestNameComesBackInTheCaseThatWasAsked(t *testing.T) {
	s := run(t, newShop(startResolver(t, answering("192.0.2.1"))))
	for _, name := range []string{"wEb.sHop.SVC.Edge.test.", "eXample.COM.", "Example.com."} {
		response := s.exchange("udp", query(name+" A"))
		if len(response.Answer) != 1 || response.Answer[0].Header().Name != name || response.Question[0].Name != name {
			t.Errorf("%s gets\n%s", name, response)
		}
		if !response.RecursionAvailable || response.Authoritative != strings.Contains(name, "SVC") {
			t.Errorf("%s gets the flags %+v", name, response.MsgHdr)
		}
	}
}

func TestHeadlessServiceDoesNotAlwaysBeginWithOnePod(t *testing.T) {
	s, first := run(t, newShop()), map[string]bool{}
	for range 10 {
		first[s.exchange("tcp", query("crowd.shop.svc.edge.test A")).Answer[0].String()] = true
	}
	if len(first) == 1 {
		t.Errorf("every answer begins with %v", first)
	}
}

func TestNoNameIsDeniedBeforeTheServicesAreKnown(t *testing.T) {
	s := run(t, New(slog.New(slog.DiscardHandler)))
	s.expect("plain.shop.svc.edge.test A", "SERVFAIL")
	s.SetConfig(snapshot.DNS{Domain: "Edge.Test."})
	s.expect("plain.shop.svc.edge.test A", "SERVFAIL")
	s.SetServices(shop())
	s.expect("plain.shop.svc.edge.test A", "NOERROR, A 10.86.0.6")
	s.SetServices(nil)
	s.expect("plain.shop.svc.edge.test A", "NXDOMAIN, SOA edge.test.")
}
