package netfilter

import (
	"slices"
	"strings"
	"testing"
)

func TestRuleGoesAfterWhatSinglesPacketsOutAndBeforeTheDefault(t *testing.T) {
	const none = -1
	for listing, want := range map[string]int{
		"-P F ACCEPT":                             none,
		"-P F DROP":                               0,
		"-P F ACCEPT;-A F -s 192.0.2.9 -j DROP":   none,
		"-P F DROP;-A F -s 192.0.2.9 -j DROP":     1,
		"-P F DROP;-A F -j ACCEPT;-A F -j DROP":   none,
		"-P F DROP;-A F -j RETURN;-A F -j DROP":   0,
		"-P F DROP;-N u;-A F -j u;-A u -j ACCEPT": none,
		"-P F ACCEPT;-A F -i a -j ACCEPT;-A F -m limit -j LOG;-A F -j REJECT --reject-with icmp-host-prohibited":                            1,
		`-P F ACCEPT;-A F -m comment --comment "all \" -j else" -j DROP`:                                                                    0,
		"-P F ACCEPT;-N u;-A F -j u;-A u -j RETURN;-A u -j DROP":                                                                            none,
		"-P F DROP;-N local;-A F -j local;-A F -i a -j DROP;-A local -i b -j RETURN;-A local -j DROP":                                       2,
		"-P F ACCEPT;-N u;-N v;-A F -i a -j DROP;-A F -g u;-A u -j v;-A v -j REJECT":                                                        1,
		"-P F DROP;-N user;-N log;-N empty;-A F -j user;-A F -j log;-A F -j empty;-A user -i a -j DROP;-A log -i a -j RETURN;-A log -j LOG": 1,
		`-P F DROP;-A F -m mark --mark 1 -m comment --comment "` + ruleComment + `" -j ACCEPT;-A F -i a -j DROP`:                            1,
	} {
		table, dropping := parseIPTables(strings.ReplaceAll(listing, ";", "\n"))
		_, got, needed := filterChain{name: "F", table: table, policyDrop: slices.Contains(dropping, "F")}.place()
		if !needed {
			got = none
		}
		if got != want {
			t.Errorf("%s: at %d; want %d", listing, got, want)
		}
	}
}
