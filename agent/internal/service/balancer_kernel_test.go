//go:build privileged

package service

import (
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

func (l *lab) awaitShown(service string, addresses ...netip.Addr) {
	l.t.Helper()
	l.await(fmt.Sprint(addresses), func() string {
		served, _ := l.store.Services.Get("shop", service)
		var shown []string
		for _, ingress := range served.Status.LoadBalancer.Ingress {
			shown = append(shown, ingress.IP)
		}
		return fmt.Sprint(shown)
	})
}

func (l *lab) wantLocal(address netip.Addr, want bool) {
	l.t.Helper()
	if got := shell(l.t, fmt.Sprintf("{ ip route show table local; ip -6 route show table local; ip address; } | grep -w %s || true", address)); (got != "") != want {
		l.t.Errorf("%s should be local: %t; the kernel has %q", address, want, got)
	}
}

func TestLoadBalancerIPIsTakenSharedKeptAndGivenUp(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		server, client, laptop, address := l.pod("web"), l.pod("client"), l.neighbour("laptop", 9), nth(l.lan, 50)
		at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(address, port) }
		l.serve(l.host(), 22)
		shell(l.t, fmt.Sprintf("ip -n laptop neighbour add %s lladdr 02:00:00:00:00:01 nud stale dev eth0", address))
		before, err := hostnet.Read()
		l.must(err)

		web := l.declare(newService("web", withBalancerIP(address)))
		admin := l.declare(newService("admin", withBalancerIP(address), func(s *v1.ServiceSpec) { s.Ports[0].Port = 81 }))
		l.awaitShown("web", address)
		l.awaitShown("admin", address)
		uplink, err := net.InterfaceByName("uplink")
		l.must(err)
		l.await(uplink.HardwareAddr.String(), func() string { return shell(l.t, fmt.Sprint("ip -n laptop neighbour show ", address)) })

		l.t.Log("It is no address of the node, and has only its Services' ports")
		if after, _ := hostnet.Read(); !reflect.DeepEqual(after.Networks(), before.Networks()) {
			l.t.Errorf("the host's networks were %v, and are %v", before.Networks(), after.Networks())
		}
		l.serve(laptop, 8080)
		for _, from := range []machine{l.host(), client} {
			l.want(from, netip.AddrPortFrom(laptop.address, 8080), seen(laptop, l.lan.Addr()))
		}
		for _, from := range []machine{laptop, client, l.host()} {
			l.want(from, at(22), refused)
			l.want(from, at(l.nodePort(web).Port()), refused)
		}
		l.want(laptop, netip.AddrPortFrom(l.lan.Addr(), 80), refused)
		l.want(client, at(80), seen(server, client.address))
		l.want(l.host(), at(80), seen(server, nth(l.pods, 1)))

		l.t.Log("It works while the agent is down, and the next one has it with no probe")
		l.stop()
		shell(l.t, "ip -n laptop neighbour flush all")
		l.want(laptop, at(81), seen(server, laptop.address))
		storetest.Remove(l.t, l.store, admin)
		l.start()
		l.want(laptop, at(80), seen(server, laptop.address))
		l.want(laptop, at(81), refused)

		l.stop()
		l.wantLocal(address, true)
		storetest.Remove(l.t, l.store, web)
		l.start()
		l.wantLocal(address, false)
	})
}

func TestLoadBalancerIPWaitsForItsSubnetItsOwnerAndItsLink(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		subnet := map[bool]netip.Prefix{true: netip.MustParsePrefix("198.51.100.0/24"), false: netip.MustParsePrefix("2001:db8:2::/64")}[l.lan.Addr().Is4()]
		server, address, printer := l.pod("web"), nth(subnet, 50), machine{"printer", nth(subnet, 9)}
		to, in := netip.AddrPortFrom(address, 80), func(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, subnet.Bits()) }
		l.declare(newService("web", withBalancerIP(address)))
		l.await(fmt.Sprintf("The loadBalancerIP %s is pending: it is on none of the host's subnets.", address), l.events)

		l.namespace(printer.name)
		l.serve(printer, 80)
		shell(l.t, fmt.Sprintf(`ip link add plant up type veth peer name eth0 address 02:00:00:00:00:09 netns printer; ip -n printer link set eth0 up
			ip -n printer address add %s dev eth0; ip -n printer address add %s dev eth0; ip address add %s dev plant`, in(printer.address), in(address), in(nth(subnet, 1))))
		defer shell(l.t, "ip link del plant")
		l.await("the machine 02:00:00:00:00:09 on plant has it", l.events)
		l.wantLocal(address, false)
		l.want(l.host(), to, seen(printer, nth(subnet, 1)))

		shell(l.t, fmt.Sprintf("ip -n printer address del %s dev eth0", in(address)))
		l.awaitShown("web", address)
		l.want(printer, to, seen(server, printer.address))

		shell(l.t, "ip link set plant down")
		l.awaitShown("web")
		l.wantLocal(address, false)
		shell(l.t, fmt.Sprintf("ip link set plant up; ip address replace %s dev plant", in(nth(subnet, 1))))
		l.awaitShown("web", address)
		l.want(printer, to, seen(server, printer.address))
	})
}
