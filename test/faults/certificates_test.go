//go:build privileged

package faults

import (
	"crypto/x509"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/pebble"
)

func TestKillsAmidCertificateOrders(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		authority := pebble.Start(t, n, 90*24*time.Hour)
		n.StartAgent()
		a := newNamespace(t, n, "shop")
		k := &killer{t: t, n: n, random: seeded(t), victims: []victim{theAgent, theAgent, recoveringAgent, agentAndTraffic}}
		served := map[string]*x509.Certificate{} // by host; nil until one has been seen
		addHost := func() {
			name := fmt.Sprint("site-", len(served))
			host := name + ".example.com"
			a.apply(ingressKind, name, fmt.Sprintf("tls: [{secretName: %s, hosts: [%s]}], defaultBackend: {service: {name: web, port: {number: 80}}}", name, host))
			served[host] = nil
		}
		expectCertificates := func() {
			must(t, syscall.Kill(n.AgentPID(), syscall.SIGHUP)) // or an order that was cut short would wait a minute
			for host, before := range served {
				if served[host] = pebble.AwaitCertificate(n, authority.Roots, host, nil); before != nil && !before.Equal(served[host]) {
					t.Errorf("%s has lost its certificate, and got another", host)
				}
			}
		}
		addHost()
		expectCertificates()
		k.campaign(setting(t, "KILLS")/5, addHost, k.strike, expectCertificates)
		if orders := authority.Orders(); orders > len(served)+2*len(k.kills) {
			t.Errorf("%d hosts took %d orders amid %d kills", len(served), orders, len(k.kills))
		}
		t.Logf("checked: each of %d hosts got a certificate, in %d orders, and kept it", len(served), authority.Orders())
	}, node.Stopped)
}
