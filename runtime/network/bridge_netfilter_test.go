//go:build privileged

package network

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestPodIsMasqueradedOnlyOnABridgeThatBypassesNetfilter(t *testing.T) {
	n := newNode(t, func(c *Config) { c.ConfDir = t.TempDir() })
	newOutside(t)
	const sysctl = bridgeSysctls + "iptables"
	defer shell(t, fmt.Sprintf("ip link del theirs; echo %s >%s", readSysctl(sysctl), sysctl))
	shell(t, "echo 0 >"+sysctl)
	writeFile(t, filepath.Join(n.cfg.ConfDir, "10.conf"), fmt.Sprintf(`{"cniVersion":"0.4.0","name":"theirs","type":"bridge","bridge":"theirs",
		"isDefaultGateway":true,"ipam":{"type":"host-local","subnet":"10.99.0.0/24","dataDir":%q}}`, n.bridge.leaseDir))
	web, client := newSandbox(t, "web", webPort), newSandbox(t, "client")
	serve(t, web.netns, ":80")
	n.attach(web)
	address := n.attach(client)
	wantSeenAs(t, client.netns, hostAddress+":8080", "10.99.0.1")

	err := CheckFiltered(address)
	if err == nil || !strings.Contains(err.Error(), "bridge theirs bypasses netfilter") {
		t.Fatalf("CheckFiltered gives %v", err)
	}
	shell(t, strings.Split(err.Error(), `"`)[1]) // the command that it advises
	n.restart(nil)
	if err := CheckFiltered(n.attach(client)); err != nil {
		t.Error(err)
	}
	wantSeenAs(t, client.netns, hostAddress+":8080", address.String())
}
