package hostnet

import (
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/ipfamily"
)

var onlyIPv4, onlyIPv6 = []v1.IPFamily{v1.IPv4Protocol}, []v1.IPFamily{v1.IPv6Protocol}

func address(prefix, link string, kind LinkKind) Address {
	return Address{Prefix: netip.MustParsePrefix(prefix), Link: Link{Name: link, Kind: kind, MTU: 1400, Up: true, Carrier: true}}
}

func via(gateway, link string, metric int) Route {
	ip := netip.MustParseAddr(gateway)
	return Route{To: netip.PrefixFrom(ip, 0).Masked(), Gateway: ip, Link: link, Metric: metric, Main: true}
}

func TestNodeAddress(t *testing.T) {
	var (
		loopback = address("127.0.0.1/8", "lo", Virtual)
		docker   = address("172.17.0.1/16", "docker0", Guests)
		vpn      = address("100.64.0.9/32", "tailscale0", Tunnel)
		dummy    = address("10.9.9.9/32", "dummy0", Virtual)
		wired    = address("192.168.1.5/24", "eth0", Physical)
		wired6   = address("2001:db8::5/64", "eth0", Physical)
		zeroconf = address("169.254.3.4/16", "eth0", Physical)
		wireless = address("192.168.2.5/24", "wlan0", Physical)
		modem    = address("198.51.100.7/32", "ppp0", Tunnel)
	)
	unplugged, down := wired, wired
	unplugged.Link.Carrier, down.Link.Up = false, false
	for name, test := range map[string]struct {
		addresses     []Address
		routes        []Route
		current, want Address
	}{
		"no network":                {addresses: []Address{loopback, docker, down}, want: loopback},
		"a LAN with no gateway":     {addresses: []Address{loopback, docker, vpn, dummy, wired}, want: wired},
		"the LAN comes later":       {addresses: []Address{dummy, wired}, current: dummy, want: wired},
		"a LAN with no DHCP":        {addresses: []Address{loopback, zeroconf}, want: zeroconf},
		"the cable is in":           {addresses: []Address{unplugged, wireless}, want: wireless},
		"the gateway has gone":      {addresses: []Address{wired, wireless}, current: wireless, want: wireless},
		"the default route":         {addresses: []Address{wired, dummy}, routes: []Route{via("10.9.9.1", "dummy0", 0)}, current: wired, want: dummy},
		"a modem, with no gateway":  {addresses: []Address{wired, modem}, routes: []Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Link: "ppp0", Main: true}}, want: modem},
		"the better default route":  {addresses: []Address{wireless, wired}, routes: []Route{via("192.168.2.1", "wlan0", 600), via("192.168.1.1", "eth0", 100)}, want: wired},
		"IPv4, which Services need": {addresses: []Address{wired6, wired}, routes: []Route{via("fe80::1", "eth0", 0)}, want: wired},
		"only IPv6, and a VPN":      {addresses: []Address{vpn, zeroconf, wired6}, routes: []Route{via("fe80::1", "eth0", 0)}, want: wired6},
	} {
		host := Host{Addresses: test.addresses, Routes: test.routes}
		if got := host.NodeAddresses(nil, onlyIPv4, ipfamily.Addrs{test.current.Addr()}); got.String() != test.want.Addr().String() {
			t.Errorf("%s: got %s, want %s", name, got, test.want.Addr())
		}
	}
}

func TestNodeHasAnAddressInEachFamilyThatItUses(t *testing.T) {
	wired, wired6 := address("192.168.1.5/24", "eth0", Physical), address("2001:db8::5/64", "eth0", Physical)
	temporary := address("2001:db8::abcd/64", "eth0", Physical)
	temporary.Secondary = true
	both, ipv6First := []Address{wired, temporary, wired6}, []v1.IPFamily{v1.IPv6Protocol, v1.IPv4Protocol}
	for _, test := range []struct {
		host      []Address
		families  []v1.IPFamily
		set, want string
	}{
		{both, onlyIPv4, "", "192.168.1.5"},
		{both, onlyIPv4, "2001:db8::9", "2001:db8::9"},
		{both, onlyIPv4, "10.0.0.9,2001:db8::9", "10.0.0.9,2001:db8::9"},
		{both, onlyIPv6, "", "2001:db8::5"},
		{both, onlyIPv6, "10.0.0.9", "10.0.0.9,2001:db8::5"},
		{both, ipfamily.Both, "", "192.168.1.5,2001:db8::5"},
		{both, ipv6First, "", "2001:db8::5,192.168.1.5"},
		{[]Address{wired}, ipv6First, "", "192.168.1.5"},
		{[]Address{wired}, onlyIPv6, "", "192.168.1.5"},
		{nil, ipfamily.Both, "", "127.0.0.1"},
		{nil, onlyIPv6, "", "::1"},
	} {
		var set ipfamily.Addrs
		if err := set.UnmarshalText([]byte(test.set)); err != nil {
			t.Fatal(err)
		}
		if got := (Host{Addresses: test.host}).NodeAddresses(set, test.families, nil); got.String() != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestPodMTUIsThatOfTheWayOutUpToEthernets(t *testing.T) {
	lan := address("192.168.1.5/24", "eth0", Physical)
	for want, host := range map[int]Host{
		1280: {Addresses: []Address{lan}, OutboundMTU4: 1280, OutboundMTU6: 1300},
		1400: {Addresses: []Address{lan}},
		1500: {Addresses: []Address{lan}, OutboundMTU4: 9000},
	} {
		if got := host.PodMTU(onlyIPv4, lan.Addr()); got != want {
			t.Errorf("%+v: got %d, want %d", host, got, want)
		}
	}
	tunnelled := Host{OutboundMTU4: 1500, OutboundMTU6: 1480}
	if single, dual := tunnelled.PodMTU(onlyIPv4, lan.Addr()), tunnelled.PodMTU(ipfamily.Both, lan.Addr()); single != 1500 || dual != 1480 {
		t.Errorf("with IPv6 through a tunnel, IPv4 pods get %d and dual-stack ones %d", single, dual)
	}
}

func TestBridgeIsWhatItsPortsAre(t *testing.T) {
	attrs := func(index int, name string, master int) netlink.LinkAttrs {
		return netlink.LinkAttrs{Index: index, Name: name, MasterIndex: master}
	}
	links := describeLinks([]netlink.Link{
		&netlink.Bridge{LinkAttrs: attrs(1, "br-lan", 0)}, &netlink.Device{LinkAttrs: attrs(2, "eth0", 1)}, &netlink.Veth{LinkAttrs: attrs(3, "veth0123abcd", 1)},
		&netlink.Bridge{LinkAttrs: attrs(4, "mynet", 0)}, &netlink.Veth{LinkAttrs: attrs(5, "veth4567abc", 4)},
		&netlink.Bridge{LinkAttrs: attrs(6, "br-0123456789ab", 0)}, &netlink.Bridge{LinkAttrs: attrs(7, "spare", 0)},
		&netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Index: 8, Name: "tun0", Flags: net.FlagPointToPoint}},
	})
	for index, want := range map[int]LinkKind{1: Physical, 4: Guests, 6: Guests, 7: Virtual, 8: Tunnel} {
		if links[index].Kind != want {
			t.Errorf("%+v is not of kind %d", links[index], want)
		}
	}
}
