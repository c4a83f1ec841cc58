package service

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/announce"
	"github.com/minilet/minilet/runtime/ipfamily"
)

var balanced = withType(v1.ServiceTypeLoadBalancer)

func withBalancerIP(address netip.Addr) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.Type, s.LoadBalancerIP = v1.ServiceTypeLoadBalancer, address.String() }
}

func TestLoadBalancerAnswersWhereItAsksOrSaysWhyNot(t *testing.T) {
	at := site{
		nodeIPs: ipfamily.Addrs{testNodeIP, netip.MustParseAddr("2001:db8::2")},
		balancerIPs: map[netip.Addr]announce.Status{
			testNodeIP:                        {State: announce.Own},
			netip.MustParseAddr("192.0.2.50"): {State: announce.Free},
			netip.MustParseAddr("192.0.2.51"): {Reason: errors.New("a printer has it")},
		},
	}
	ipv4, ipv6 := ipfamily.Both[:1], ipfamily.Both[1:]
	for _, test := range []struct {
		families            []v1.IPFamily
		asked, shown, fault string
	}{
		{ipv4, "", "192.0.2.2", ""},
		{ipv6, "", "2001:db8::2", ""},
		{ipfamily.Both, "", "192.0.2.2 2001:db8::2", ""},
		{ipfamily.Both, "192.0.2.50", "192.0.2.50", ""},
		{ipv4, "192.0.2.2", "192.0.2.2", ""},
		{ipv4, "192.0.2.51", "", "pending: a printer has it"},
		{ipv4, "192.0.2.52", "", ""}, // the first probe is under way
		{ipv6, "192.0.2.50", "", "IPv4 is not among the Service's ipFamilies"},
		{ipv4, "127.0.0.1", "", "no machine can have such an address"},
		{ipv4, "auto", "", "no machine can have such an address"},
	} {
		v := view{Service: newService("web", balanced, func(s *v1.ServiceSpec) { s.LoadBalancerIP = test.asked }), allocation: allocation{Families: test.families}}
		routes, faults := planRoutes([]view{v}, at)
		var shown []string
		for _, ingress := range v.ingress(routes, at) {
			shown = append(shown, ingress.IP)
		}
		if strings.Join(shown, " ") != test.shown || len(routes) != len(shown) || (len(faults) > 0) != (test.fault != "") || !strings.Contains(fmt.Sprint(faults), test.fault) {
			t.Errorf("%+v: it has the routes %v, shows %v, and has the faults %v", test, routes, shown, faults)
		}
	}
}

func TestClientsAreThoseOfTheFieldOrElseOfTheAnnotation(t *testing.T) {
	for _, test := range []struct {
		field      []string
		annotation string
		want       string
	}{
		{nil, " ", "{false []}"},
		{[]string{" 10.1.2.3/8", "2001:db8::/64"}, "192.0.2.0/24", "{true [10.0.0.0/8]}"},
		{nil, "192.0.2.0/24, 198.51.100.7/32", "{true [192.0.2.0/24 198.51.100.7/32]}"},
		{[]string{"2001:db8::/64"}, "", "{true []}"},
		{nil, "the office", "{true []}"}, // an earlier release stored it unread
	} {
		v := view{Service: newService("web", balanced), allocation: allocation{Families: ipfamily.Both[:1]}}
		v.Spec.LoadBalancerSourceRanges, v.Annotations = test.field, map[string]string{v1.AnnotationLoadBalancerSourceRangesKey: test.annotation}
		c := v.clients(v1.IPv4Protocol)
		if got, told := fmt.Sprintf("{%t %v}", c.restricted, c.ranges), len(v.outsideFaults(testSite)) > 0; got != test.want || told != (got == "{true []}") {
			t.Errorf("%+v: the clients are %s; there is an event: %t", test, got, told)
		}
	}
}
