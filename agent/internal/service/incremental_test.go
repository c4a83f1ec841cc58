//go:build privileged

package service

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/test/testhost"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomRoute draws from so few values that routes often share backends, sets and chains, and take each other's frontends.
func randomRoute(random *rand.Rand, cidr netip.Prefix) route {
	outside, i := cidr.Addr().Prev(), random.IntN(3)
	r := route{
		frontend: frontend{pick(random, nth(cidr, 1), nth(cidr, 2), outside, anyAddress(ipfamily.Of(outside))), pick[uint16](random, 80, 53), pick(random, v1.ProtocolTCP, v1.ProtocolUDP)},
		service:  types.NamespacedName{Namespace: "3d-shop", Name: fmt.Sprint("web-", i)}, affinity: pick(random, 0, time.Minute, time.Hour),
	}
	if !r.isNodePort() {
		r.internal, r.announced, r.builtin = random.IntN(2) == 0, random.IntN(4) == 0, random.IntN(6) == 0
	}
	if !r.internal && i > 0 {
		r.clients = clients{restricted: true, ranges: []netip.Prefix{cidr}[:i-1]}
	}
	for _, n := range random.Perm(4)[:random.IntN(4)] {
		r.backends = append(r.backends, backend{pick(random, "", types.UID(fmt.Sprint(n))), netip.AddrPortFrom(nth(cidr, 100+n), 8080), pick(random, inPod, onHostNetwork, elsewhere)})
	}
	return r
}

var (
	tableParts = regexp.MustCompile(`(?s)\t((?:chain|set|map) \S+) \{(.*?)\n\t\}`)
	elements   = regexp.MustCompile(`(?s)elements = \{(.*)\}`)
)

// listTable has the chains and sets by name, with the elements sorted.
func listTable(t *testing.T, command string) map[string]string {
	parts := map[string]string{}
	for _, part := range tableParts.FindAllStringSubmatch(shell(t, command), -1) {
		parts[part[1]] = elements.ReplaceAllStringFunc(part[2], func(list string) string {
			all := strings.Split(strings.Join(strings.Fields(elements.FindStringSubmatch(list)[1]), " "), ", ")
			return strings.Join(slices.Sorted(slices.Values(all)), ", ")
		})
	}
	return parts
}

func TestIncrementalWritesGiveTheSameTableAsAWholeOne(t *testing.T) {
	testhost.Require(t)
	for family, cidr := range map[string]netip.Prefix{"ip": netip.MustParsePrefix("10.86.0.0/16"), "ip6": netip.MustParsePrefix("fd00:86::/112")} {
		random := rand.New(rand.NewPCG(1, uint64(cidr.Bits())))
		incremental, whole := newTables()[ipfamily.Of(cidr.Addr())], newTables()[ipfamily.Of(cidr.Addr())]
		whole.Name = "whole"
		write := func(routes []route) {
			for _, err := range []error{incremental.Write(tableFor(cidr, routes)), whole.Write(tableFor(cidr, nil)), whole.Write(tableFor(cidr, routes))} {
				if err != nil {
					t.Fatalf("writing %v: %v", routes, err)
				}
			}
		}
		t.Cleanup(func() { write(nil) })
		var routes []route
		for step := range 25 {
			for range 1 + random.IntN(3) {
				r := randomRoute(random, cidr)
				routes = append(slices.DeleteFunc(routes, func(old route) bool { return old.frontend == r.frontend || random.IntN(10) == 0 }), r)
			}
			if random.IntN(8) == 0 {
				incremental.Forget()
			}
			write(routes)
			got, want := listTable(t, "nft list table "+family+" "+tableName), listTable(t, "nft list table "+family+" whole")
			if diff := cmp.Diff(want, got); diff != "" || len(got) < len(routes) {
				t.Fatalf("%s, step %d, with %d chains and sets:\n%s", family, step, len(got), diff)
			}
			// A firewall that saves the whole ruleset would not load at the next boot if nft could not read ours back.
			if step%5 == 4 {
				shell(t, "nft list table "+family+" whole | nft --check -f -")
			}
		}
	}
}

func TestPodsChangeRewritesOnlyItsOwnServiceAmongFiveHundred(t *testing.T) {
	m, routes := onHost(t, "10.86.0.0/16"), manyRoutes(500, 10, 0)
	mustWrite(t, m, routes)
	list := "nft --handle list table ip " + tableName // a rule that is written again has a new handle
	before := listTable(t, list)
	if got := strings.Count(fmt.Sprint(before), "dnat to 10.87."); got != 5000 {
		t.Errorf("there are %d rules for 5000 backends", got)
	}
	routes = slices.Clone(routes)
	routes[7].backends = routes[7].backends[1:]
	mustWrite(t, m, routes)
	var changed []string
	for name, part := range listTable(t, list) {
		if part != before[name] {
			changed = append(changed, name)
		}
	}
	if !slices.Equal(changed, []string{"chain service/shop/web-7/10.86.0.7/TCP/80"}) {
		t.Errorf("what has changed is %v", changed)
	}
}
