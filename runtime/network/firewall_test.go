//go:build privileged

package network

import (
	"strings"
	"testing"
	"time"
)

// Each denies port 8081 on purpose, and all else by default.
var firewalls = map[string]struct{ start, list, stop string }{
	"iptables, as ufw and Docker write it": {
		start: iptablesFirewall, list: "iptables -S", stop: "true",
	},
	"legacy iptables": {
		start: strings.ReplaceAll(iptablesFirewall, "iptables", "iptables-legacy"), list: "iptables-legacy -S",
		stop: "iptables-legacy -F; iptables-legacy -X; for c in INPUT FORWARD OUTPUT; do iptables-legacy -P $c ACCEPT; done",
	},
	"nftables, ending in a reject as firewalld's does": {
		start: `nft -f - <<-END
			table inet own
			flush table inet own
			table inet own {
				chain zone { counter; reject with icmpx admin-prohibited; }
				chain forward { type filter hook forward priority 10; meta l4proto tcp ct original proto-dst 8081 drop; log; goto zone; }
				chain input { type filter hook input priority 0; policy drop; ct state vmap { invalid : drop }; }
				chain output { type filter hook output priority 0; policy drop; }
			}
			END`,
		list: "nft --stateless list table inet own", stop: "true",
	},
}

const iptablesFirewall = `iptables-restore <<-END
	*filter
	:INPUT DROP
	:FORWARD DROP
	:OUTPUT DROP
	:user -
	:logging -
	-A FORWARD -j user
	-A FORWARD -j logging
	-A user -p tcp -m conntrack --ctorigdstport 8081 -m comment --comment "not -j this" -j DROP
	-A logging -m limit --limit 3/min -j LOG
	COMMIT
	END`

func TestPodsAndPublishedPortsGetThroughTheHostsFirewall(t *testing.T) {
	for name, firewall := range firewalls {
		t.Run(name, func(t *testing.T) {
			n, denied := newNode(t, nil), webPort
			denied.HostPort, n.recheckEvery = 8081, 100*time.Millisecond
			outside, web := newRouterPosition(t), newSandbox(t, "web", webPort, denied)
			shell(t, "echo 1 >/proc/sys/net/ipv4/ip_forward")
			t.Cleanup(func() { shell(t, firewall.stop+"; echo 0 >/proc/sys/net/ipv4/ip_forward") })
			serve(t, web.netns, ":80")
			serve(t, "", ":22")
			pod := n.attach(web).String() + ":80"
			own := []path{{outside, hostAddress + ":8080"}, {web.netns, deviceAddress}, {"", pod}, {"", "127.0.0.1:8080"}}
			others := []path{{outside, hostAddress + ":8081"}, {outside, deviceAddress}, {outside, hostAddress + ":22"}, {web.netns, hostAddress + ":22"}}
			awaitOpen(t, others...)

			shell(t, firewall.start)
			before := shell(t, firewall.list)
			wantClosed(t, own...)
			stop := n.keepRules()
			awaitOpen(t, own...)
			shell(t, firewall.start)
			awaitOpen(t, own...)
			wantClosed(t, others...)
			if rules := shell(t, firewall.list); strings.Count(rules, "minilet") != 3 {
				t.Errorf("want one rule in each chain:\n%s", rules)
			}

			stop()
			if err := n.Purge(t.Context()); err != nil {
				t.Fatal(err)
			}
			if after := shell(t, firewall.list); after != before {
				t.Errorf("the firewall was\n%sand is\n%s", before, after)
			}
		})
	}
}
