package network

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestAgentsStartDropsOnlyTheFlowsThatLeftUnmasqueraded(t *testing.T) {
	const pod = "10.87.0.4:40000"
	tuple := func(from, to string) netlink.IPTuple {
		source, destination := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
		return netlink.IPTuple{
			Protocol: unix.IPPROTO_UDP,
			SrcIP:    source.Addr().AsSlice(), SrcPort: source.Port(), DstIP: destination.Addr().AsSlice(), DstPort: destination.Port(),
		}
	}
	atStart := staleFlows{plan: tablePlan{bridge: netip.MustParsePrefix("10.87.0.0/16")}, restored: true}
	for name, test := range map[string]struct {
		sentTo, answerer, seenAs string
		stale                    bool
	}{
		"to the name server":                {"10.86.0.10:53", "10.86.0.10:42943", pod, false},
		"to a pod, by a Service":            {"10.86.7.7:53", "10.87.0.5:53", pod, false},
		"to a pod":                          {"10.87.0.5:53", "10.87.0.5:53", pod, false},
		"outside":                           {"192.0.2.9:53", "192.0.2.9:53", "192.0.2.2:40000", false},
		"outside, unmasqueraded":            {"192.0.2.9:53", "192.0.2.9:53", pod, true},
		"outside by a Service, the same":    {"10.86.7.7:53", "192.0.2.9:53", pod, true},
		"to a Service that had no rule yet": {"10.86.7.7:53", "10.86.7.7:53", pod, true},
	} {
		flow := &netlink.ConntrackFlow{Forward: tuple(pod, test.sentTo), Reverse: tuple(test.answerer, test.seenAs)}
		if got := atStart.MatchConntrackFlow(flow); got != test.stale {
			t.Errorf("%s: stale is %v", name, got)
		}
	}
}
