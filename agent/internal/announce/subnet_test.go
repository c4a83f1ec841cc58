package announce

import (
	"net/netip"
	"testing"

	"github.com/minilet/minilet/agent/internal/hostnet"
)

func TestAddressBelongsOnTheLiveLinkWithTheNarrowestSubnet(t *testing.T) {
	on := func(subnet, link string, carrier bool) hostnet.Address {
		return hostnet.Address{Prefix: netip.MustParsePrefix(subnet), Link: hostnet.Link{Name: link, Up: true, Carrier: carrier}}
	}
	host := hostnet.Host{
		Addresses: []hostnet.Address{
			on("10.0.0.2/8", "wide", true), on("10.1.0.2/24", "eth0", false), on("10.1.0.3/24", "wlan0", true),
			on("192.168.1.2/24", "eth1", false), on("2001:db8::2/64", "wlan0", true),
		},
		Routes: []hostnet.Route{{Gateway: netip.MustParseAddr("10.1.0.1")}},
	}
	for address, want := range map[string]string{
		"10.2.0.50":    "wide",
		"10.1.0.50":    "wlan0",
		"2001:db8::50": "wlan0",
		"192.168.1.50": "eth1 is down",
		"192.168.2.50": "it is on none of the host's subnets",
		"10.1.0.1":     "it is a gateway of 10.1.0.0/24",
		"10.1.0.0":     "no machine can have the first or last address of 10.1.0.0/24",
		"10.1.0.255":   "no machine can have the first or last address of 10.1.0.0/24",
	} {
		got, err := linkFor(host, netip.MustParseAddr(address))
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}
