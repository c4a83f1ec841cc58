package cidrs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/runtime/ipfamily"
)

var (
	cidr                     = netip.MustParsePrefix
	usualPods, usualServices = defaultPods[:1], defaultServices[:1]
)

func cidrs(text string) (parsed ipfamily.Prefixes) {
	if err := parsed.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return parsed
}

// hostWith takes addresses, and routes as ">RANGE". With "pods" and "services" the kernel has the usual ranges.
func hostWith(networks string) (h hostnet.Host) {
	for _, word := range strings.Fields(networks) {
		switch to, isRoute := strings.CutPrefix(word, ">"); {
		case word == "pods":
			h.Bridge = cidrs("10.87.0.1/16")
		case word == "services":
			h.ServiceRanges = usualServices
		case word == "dual-services":
			h.ServiceRanges = defaultServices
		case word == "no-ipv6":
			h.NoIPv6 = true
		case isRoute:
			h.Routes = append(h.Routes, hostnet.Route{To: cidr(to), Link: "eth0"})
		default:
			h.Addresses = append(h.Addresses, hostnet.Address{Prefix: cidr(word), Link: hostnet.Link{Name: "eth0"}})
		}
	}
	return h
}

func summary(ranges Ranges) string {
	var words []string
	for _, r := range ranges.Named() {
		words = append(words, r.CIDR.String())
		if r.Unfit {
			words = append(words, "refused")
		} else if r.Overlap != nil {
			words = append(words, "warned")
		}
	}
	return strings.Join(words, " ")
}

func TestRangesAsTheHostChanges(t *testing.T) {
	const usual = "10.87.0.0/16 10.86.0.0/16"
	own := Settings{Pods: cidrs("10.50.0.0/24")}
	const ipv6, dual = "fd00:10:87::/64 fd00:10:86::/112", "10.87.0.0/16 fd00:10:87::/64 10.86.0.0/16 fd00:10:86::/112"
	ipv6Pods, dualPods := Settings{Pods: defaultPods[1:]}, Settings{Pods: defaultPods}
	type step struct {
		host     string
		settings Settings
		want     string
	}
	for name, steps := range map[string][]step{
		"free":                  {{host: "192.168.1.5/24 >0.0.0.0/0 >0.0.0.0/1 >128.0.0.0/1 >8.0.0.0/6", want: usual}},
		"taken, then kept":      {{host: "10.87.5.20/24", want: "10.187.0.0/16 10.86.0.0/16"}, {want: "10.187.0.0/16 10.86.0.0/16"}},
		"a whole block":         {{host: ">10.0.0.0/8 172.27.0.1/16", want: "172.26.0.0/16 172.25.0.0/16"}},
		"routes to every block": {{host: ">10.0.0.0/8 >172.16.0.0/12 >192.168.0.0/16 >198.0.0.0/8", want: "10.87.0.0/16 warned 10.86.0.0/16 warned"}},
		"every block on a link": {{host: "10.0.0.2/8 172.16.0.2/12 192.168.0.2/16 198.0.0.2/8", want: "10.87.0.0/16 refused 10.86.0.0/16 refused"}},
		"a late LAN":            {{want: usual}, {host: "pods services 10.87.5.20/24", want: "10.187.0.0/16 10.86.0.0/16"}},
		"a late route":          {{want: usual}, {host: "pods services >10.86.5.0/24", want: "10.87.0.0/16 10.187.0.0/16"}},
		"a late VPN":            {{want: usual}, {host: "pods services >10.0.0.0/8", want: "10.87.0.0/16 warned 10.86.0.0/16 warned"}},
		"in use with no record, until a reboot": {
			{host: "pods services 10.1.2.3/8", want: "10.87.0.0/16 warned 10.86.0.0/16 warned"},
			{host: "pods services 10.1.2.3/8", want: "10.87.0.0/16 warned 10.86.0.0/16 warned"},
			{host: "10.1.2.3/8", want: "172.27.0.0/16 172.26.0.0/16"},
		},
		"configured, then not":       {{settings: own, want: "10.50.0.0/24 10.86.0.0/16"}, {want: usual}},
		"configured on the other's":  {{want: usual}, {settings: Settings{Services: usualPods}, want: "10.187.0.0/16 10.87.0.0/16"}},
		"configured within a route":  {{host: ">10.0.0.0/9", settings: own, want: "10.50.0.0/24 refused 10.187.0.0/16"}},
		"configured before a route":  {{settings: own, want: "10.50.0.0/24 10.86.0.0/16"}, {host: ">10.48.0.0/12", settings: own, want: "10.50.0.0/24 warned 10.86.0.0/16"}},
		"configured before a LAN":    {{settings: own, want: "10.50.0.0/24 10.86.0.0/16"}, {host: "10.50.7.7/16", settings: own, want: "10.50.0.0/24 refused 10.86.0.0/16"}},
		"a cluster's routes":         {{host: ">10.50.0.0/16 >10.50.1.0/24", settings: Settings{Pods: own.Pods, Cluster: cidrs("10.50.0.0/16")}, want: "10.50.0.0/24 10.86.0.0/16"}},
		"a cluster on the usual one": {{settings: Settings{Cluster: usualServices}, want: "10.87.0.0/16 10.187.0.0/16"}},
		"the user's CNI":             {{host: "10.50.0.1/24", settings: Settings{Pods: own.Pods, PodsElsewhere: true}, want: "10.50.0.0/24 10.86.0.0/16"}},

		"Services follow the pods": {{want: usual}, {settings: dualPods, want: dual}, {settings: ipv6Pods, want: ipv6}, {want: usual}},
		"pods follow the Services": {{settings: Settings{Services: defaultServices}, want: dual}, {settings: Settings{Services: defaultServices[1:]}, want: ipv6}},
		"IPv6 first":               {{settings: Settings{Pods: cidrs("fd01::/48,10.50.0.0/24")}, want: "fd01::/48 10.50.0.0/24 fd00:10:86::/112 10.86.0.0/16"}},
		"only pods have both":      {{settings: Settings{Pods: defaultPods, Services: usualServices}, want: "10.87.0.0/16 fd00:10:87::/64 10.86.0.0/16"}},
		"IPv6 pods, IPv4 Services": {{settings: Settings{Pods: ipv6Pods.Pods, Services: usualServices}, want: ipv6 + " 10.86.0.0/16"}},
		"IPv6 pods and IPv4 Services in use with no record": {
			{host: "services", settings: ipv6Pods, want: ipv6 + " 10.86.0.0/16"}, {settings: ipv6Pods, want: ipv6 + " 10.86.0.0/16"},
			{settings: Settings{Pods: ipv6Pods.Pods, Services: defaultServices[1:]}, want: ipv6}, {settings: ipv6Pods, want: ipv6},
		},
		"a late IPv6 LAN":                {{settings: dualPods, want: dual}, {host: "fd00:10:86::5/64", settings: dualPods, want: "10.87.0.0/16 fd00:10:87::/64 10.86.0.0/16 fd00:10:187::/112"}},
		"configured on an IPv6 LAN":      {{host: "fd00:10:87::5/64", settings: ipv6Pods, want: "fd00:10:87::/64 refused fd00:10:86::/112"}},
		"pods on the usual Services'":    {{settings: Settings{Pods: cidrs("fd00:10::/32")}, want: "fd00:10::/32 fd87:10:187::/112"}},
		"IPv6 is off":                    {{host: "no-ipv6", want: usual}, {host: "no-ipv6", settings: ipv6Pods, want: "fd00:10:87::/64 refused fd00:10:86::/112 refused"}},
		"inherited, and the record lost": {{host: "dual-services", settings: ipv6Pods, want: ipv6 + " 10.86.0.0/16"}},
		"IPv6 is off in a dual cluster":  {{host: "no-ipv6", settings: Settings{PodsElsewhere: true, Joined: cidrs("10.50.0.0/24,fd02::/64")}, want: usual}},
		"an unused IPv6 range":           {{settings: Settings{Pods: ipv6Pods.Pods, PodsElsewhere: true}, want: usual}},
		"an IPv6 cluster":                {{settings: Settings{PodsElsewhere: true, Joined: cidrs("fd02::/64")}, want: ipv6}},
	} {
		dir := t.TempDir()
		for i, step := range steps {
			host := hostWith(step.host)
			current, err := Load(dir, host, nil)
			next := Choose(host, step.settings, current)
			if got := summary(next); err != nil || got != step.want || (next.Refusal() != nil) != strings.Contains(step.want, "refused") {
				t.Errorf("%s, step %d: got %s, %v; want %s", name, i, got, err, step.want)
			}
			if err := Save(dir, next); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestChosenRangesCollideWithNothingAndThenStay(t *testing.T) {
	random, all := rand.New(rand.NewPCG(1, 0)), append(candidates(usualPods[0]), usualServices...)
	var ranges Ranges
	for range 500 {
		var words []string
		for range random.IntN(4) {
			words = append(words, fmt.Sprint(all[random.IntN(len(all))].Addr().Next(), "/", 14+random.IntN(12)))
		}
		host := hostWith(strings.Join(words, " "))
		ranges = Choose(host, Settings{}, ranges)
		for _, a := range host.Addresses {
			if a.Overlaps(ranges.Pods[0].CIDR) || a.Overlaps(ranges.Services[0].CIDR) {
				t.Fatalf("on %v the ranges are %s", words, summary(ranges))
			}
		}
		if ranges.Pods[0].CIDR.Overlaps(ranges.Services[0].CIDR) || summary(Choose(hostnet.Host{}, Settings{}, ranges)) != summary(ranges) {
			t.Fatalf("the ranges %s overlap, or do not stay", summary(ranges))
		}
	}
}

func TestBridgeGivesWayOnlyToASubnetThatItWouldTake(t *testing.T) {
	for networks, want := range map[string]bool{"10.87.0.20/24": true, "10.87.5.20/16": true, "10.87.5.20/24": false, ">10.87.0.0/16": false} {
		host := hostWith(networks)
		if got := Choose(host, Settings{Pods: usualPods}, Ranges{}).CutsOffHost(host); got != want {
			t.Errorf("%s: got %t", networks, got)
		}
	}
}

func TestRecordOfTheFirstFormatOpensWhole(t *testing.T) {
	want := Ranges{
		Stack{{CIDR: usualPods[0], Tolerated: []netip.Prefix{cidr("10.87.5.0/24")}}}, Stack{{CIDR: cidr("10.96.0.0/24"), Configured: true}},
	}
	if got, err := Load("testdata", hostnet.Host{}, nil); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestIPv6PodsOfTheFirstFormatLeaveServicesTheirIPv4Range(t *testing.T) {
	for pods, want := range map[string]string{
		"fd00:88::/64": "fd00:88::/64 fd00:10:86::/112 10.186.0.0/16",
		"10.88.0.0/24": "fd00:88::/64 fd00:10:86::/112", // it became IPv6 only after the upgrade
	} {
		dir := t.TempDir()
		first := fmt.Sprintf(`{"version":1,"pods":{"cidr":%q,"configured":true},"services":{"cidr":"10.186.0.0/16"}}`, pods)
		if err := os.WriteFile(recordPath(dir), []byte(first), 0o600); err != nil {
			t.Fatal(err)
		}
		var ranges Ranges
		var settings Settings
		for _, pods := range []string{pods, "fd00:88::/64"} {
			current, err := Load(dir, hostnet.Host{}, nil)
			settings.Pods = cidrs(pods)
			ranges = Choose(hostnet.Host{}, settings, current)
			if err := errors.Join(err, Save(dir, ranges)); err != nil {
				t.Fatal(err)
			}
		}
		keepsIPv4First := settings.NodeFamilies(ranges)[0] == "IPv4"
		if got := summary(ranges); got != want || keepsIPv4First != ranges.Services.CIDRs().Has("IPv4") {
			t.Errorf("from %s: got %s and the node's families %v, want %s", pods, got, settings.NodeFamilies(ranges), want)
		}
	}
}

func TestNodeFollowsTheServicesFamilies(t *testing.T) {
	for want, all := range map[string][]Settings{
		"[IPv4]":      {{}, {Pods: cidrs("fd01::/64"), PodsElsewhere: true}},
		"[IPv6]":      {{Pods: cidrs("fd01::/64")}, {Services: cidrs("fd02::/112"), PodsElsewhere: true}},
		"[IPv6 IPv4]": {{Pods: cidrs("fd01::/64,10.50.0.0/24")}},
		"[IPv4 IPv6]": {
			{Pods: defaultPods, Services: usualServices}, {Pods: cidrs("fd01::/64"), Services: usualServices},
			{Joined: cidrs("fd01::/64,10.50.0.0/24"), PodsElsewhere: true},
		},
	} {
		for _, settings := range all {
			if got := settings.NodeFamilies(Choose(hostnet.Host{}, settings, Ranges{})); fmt.Sprint(got) != want {
				t.Errorf("%+v: got %v, want %s", settings, got, want)
			}
		}
	}
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	for _, test := range []struct{ pods, services, want string }{
		{"fd01::/64", "10.96.0.0/24", ""},
		{"10.50.0.0/24,fd01::/64", "fd02::/16,10.96.0.0/24", ""},
		{"10.50.0.0/24", "10.96.0.0/24,fd02::/112", ""},
		{"10.50.0.0/24", "fd02::/112", "pods have no IPv6 address; put an IPv4 range first, or add an IPv6 range"},
		{"fd01::/64", "10.96.0.0/24,fd02::/112", "pods have no IPv4 address"},
		{"10.50.0.0/24,fd01::/48", "10.96.0.0/24,fd01:0:0:1::/112", "must not overlap"},
		{"", "fd02::/127", "between /8 and /126"},
		{"", "10.96.0.0/31", "between /8 and /30"},
		{"", "ff05::/112", "unicast"},
		{"fe80::/64", "", "unique local or global"},
	} {
		err := Settings{Pods: cidrs(test.pods), Services: cidrs(test.services)}.Validate()
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestDamagedRecordLeavesServicesTheirRangeAndALaterOneIsRefused(t *testing.T) {
	dir, held := t.TempDir(), []netip.Addr{netip.MustParseAddr("10.186.3.4")}
	for content, refused := range map[string]bool{"": false, `{"version":1,"po`: false, `{"version":1}`: false, `{"version":2,"pods":[{}]}`: false, `{"version":3,"pods":7}`: true} {
		if err := os.WriteFile(recordPath(dir), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Load(dir, hostnet.Host{}, held)
		if (err != nil) != refused || !refused && got.Services.CIDRs().String() != "10.186.0.0/16" {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}
