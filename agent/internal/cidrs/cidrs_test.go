package cidrs

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

var cidr = netip.MustParsePrefix

// hostWith takes addresses, and routes as ">RANGE". With "pods" and "services" the kernel has the usual ranges.
func hostWith(networks string) (h hostnet.Host) {
	for _, word := range strings.Fields(networks) {
		switch to, isRoute := strings.CutPrefix(word, ">"); {
		case word == "pods":
			h.Bridge = cidr("10.87.0.1/16")
		case word == "services":
			h.ServiceRange = defaultServices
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
	own := Settings{Pods: cidr("10.50.0.0/24")}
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
		"configured on the other's":  {{want: usual}, {settings: Settings{Services: defaultPods}, want: "10.187.0.0/16 10.87.0.0/16"}},
		"configured within a route":  {{host: ">10.0.0.0/9", settings: own, want: "10.50.0.0/24 refused 10.187.0.0/16"}},
		"configured before a route":  {{settings: own, want: "10.50.0.0/24 10.86.0.0/16"}, {host: ">10.48.0.0/12", settings: own, want: "10.50.0.0/24 warned 10.86.0.0/16"}},
		"configured before a LAN":    {{settings: own, want: "10.50.0.0/24 10.86.0.0/16"}, {host: "10.50.7.7/16", settings: own, want: "10.50.0.0/24 refused 10.86.0.0/16"}},
		"a cluster's routes":         {{host: ">10.50.0.0/16 >10.50.1.0/24", settings: Settings{Pods: own.Pods, Cluster: cidr("10.50.0.0/16")}, want: "10.50.0.0/24 10.86.0.0/16"}},
		"a cluster on the usual one": {{settings: Settings{Cluster: defaultServices}, want: "10.87.0.0/16 10.187.0.0/16"}},
		"the user's CNI":             {{host: "10.50.0.1/24", settings: Settings{Pods: own.Pods, PodsElsewhere: true}, want: "10.50.0.0/24 10.86.0.0/16"}},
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
	random, all := rand.New(rand.NewPCG(1, 0)), append(candidates(defaultPods), defaultServices)
	var ranges Ranges
	for range 500 {
		var words []string
		for range random.IntN(4) {
			words = append(words, fmt.Sprint(all[random.IntN(len(all))].Addr().Next(), "/", 14+random.IntN(12)))
		}
		host := hostWith(strings.Join(words, " "))
		ranges = Choose(host, Settings{}, ranges)
		for _, a := range host.Addresses {
			if a.Overlaps(ranges.Pods.CIDR) || a.Overlaps(ranges.Services.CIDR) {
				t.Fatalf("on %v the ranges are %s", words, summary(ranges))
			}
		}
		if ranges.Pods.CIDR.Overlaps(ranges.Services.CIDR) || summary(Choose(hostnet.Host{}, Settings{}, ranges)) != summary(ranges) {
			t.Fatalf("the ranges %s overlap, or do not stay", summary(ranges))
		}
	}
}

func TestBridgeGivesWayOnlyToASubnetThatItWouldTake(t *testing.T) {
	for networks, want := range map[string]bool{"10.87.0.20/24": true, "10.87.5.20/16": true, "10.87.5.20/24": false, ">10.87.0.0/16": false} {
		host := hostWith(networks)
		if got := Choose(host, Settings{Pods: defaultPods}, Ranges{}).CutsOffHost(host); got != want {
			t.Errorf("%s: got %t", networks, got)
		}
	}
}

func TestRecordOfTheFirstFormatOpensWhole(t *testing.T) {
	want := Ranges{Range{CIDR: defaultPods, Tolerated: []netip.Prefix{cidr("10.87.5.0/24")}}, Range{CIDR: cidr("10.96.0.0/24"), Configured: true}}
	if got, err := Load("testdata", hostnet.Host{}, nil); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDamagedRecordLeavesServicesTheirRangeAndALaterOneIsRefused(t *testing.T) {
	dir, held := t.TempDir(), []netip.Addr{netip.MustParseAddr("10.186.3.4")}
	for content, refused := range map[string]bool{"": false, `{"version":1,"po`: false, `{"version":1}`: false, `{"version":2,"pods":[]}`: true} {
		if err := os.WriteFile(recordPath(dir), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Load(dir, hostnet.Host{}, held)
		if (err != nil) != refused || !refused && got.Services.CIDR != cidr("10.186.0.0/16") {
			t.Errorf("%q: got %+v, %v", content, got, err)
		}
	}
}
