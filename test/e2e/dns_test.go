//go:build privileged

package e2e

import (
	"os"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

func TestPodsGetTheirNamesAndResolvers(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Flags = append(n.Flags, "--resolv-conf="+n.WriteFile("resolv.conf", "nameserver 192.0.2.53\nsearch host.test\noptions ndots:2 rotate\n"))
		n.StopAgent()
		n.StartAgent()
		const main = "\ncontainers: [{name: main, args: [wait]}]"
		plain := n.ApplyPod("plain", `
			dnsPolicy: Default
			dnsConfig: {nameservers: [192.0.2.54], searches: [pod.test], options: [{name: ndots, value: "3"}]}`+main)
		named := n.ApplyPod("named", `
			hostname: db-0
			subdomain: db
			hostAliases: [{ip: 192.0.2.7, hostnames: [printer, printer.test]}]
			dnsPolicy: None
			dnsConfig: {nameservers: [192.0.2.55]}`+main)
		full := n.ApplyPod("full", "subdomain: db\nsetHostnameAsFQDN: true"+main)
		host := n.ApplyPod("host", "hostNetwork: true\nhostAliases: [{ip: 192.0.2.7, hostnames: [printer]}]"+main)

		plain.Await(node.Ready)
		expectInside(t, plain, "main", answers{
			"hostname; cat /etc/hostname":                       "plain plain",
			"grep -v ^options /etc/resolv.conf | sort":          "nameserver 192.0.2.53 nameserver 192.0.2.54 search host.test pod.test",
			`grep -Eo 'ndots:.|rotate' /etc/resolv.conf | sort`: "ndots:3 rotate",
		})
		address := named.Await(node.Ready).Status.PodIP
		expectInside(t, named, "main", answers{
			"hostname":                "db-0",
			"grep db-0 /etc/hosts":    address + " db-0.db.default.svc.cluster.local db-0",
			"grep printer /etc/hosts": "192.0.2.7 printer printer.test",
			"cat /etc/resolv.conf":    "nameserver 192.0.2.55",
		})
		full.Await(node.Ready)
		expectInside(t, full, "main", answers{"hostname": "full.db.default.svc.cluster.local"})

		hostname, err := os.Hostname()
		must(t, err)
		host.Await(node.Ready)
		expectInside(t, host, "main", answers{"hostname": hostname, "grep 192.0.2.7 /etc/hosts": "192.0.2.7 printer"})
	})
}
