//go:build privileged

package network

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestPodIsMasqueradedOnlyWhileItsBridgeBypassesNetfilter(t *testing.T) {
	const sysctl = bridgeSysctls + "iptables"
	defer shell(t, fmt.Sprintf("echo %s >%s", readSysctl(sysctl), sysctl))
	shell(t, "echo 0 >"+sysctl)
	story := func(t *testing.T, n *node) {
		newOutside(t)
		web, client := newSandbox(t, "web", webPort), newSandbox(t, "client")
		serve(t, web.netns, ":80")
		server, address := n.attach(web), n.attach(client)
		bridge, _ := linkTo(address)
		// As a Service does it.
		shell(t, "nft 'add table ip service; add chain ip service in { type nat hook prerouting priority dstnat; }; add rule ip service in tcp dport 81 dnat to "+server.String()+":80'")
		wantClientSeenAs := func(want netip.Addr) {
			t.Helper()
			for _, to := range []string{hostAddress + ":8080", "10.86.0.9:81"} {
				wantSeenAs(t, client.netns, to, want.String())
				wantSeenAs(t, web.netns, to, server.Prev().String())
			}
		}
		shell(t, "ip link set "+bridge.Attrs().Name+" type bridge nf_call_iptables 0")
		wantClientSeenAs(server.Prev())

		err := CheckFiltered(address)
		if err == nil || !strings.Contains(err.Error(), "bridge "+bridge.Attrs().Name+" bypasses netfilter") {
			t.Fatalf("CheckFiltered gives %v", err)
		}
		shell(t, strings.Split(err.Error(), `"`)[1]) // the command that it advises
		if err := CheckFiltered(address); err != nil {
			t.Error(err)
		}
		wantClientSeenAs(address)
	}
	onBothNetworks(t, story)
	t.Run("own, in a cluster", func(t *testing.T) {
		n := newCustomNode(t)
		n.useBridge()
		n.ExpectOtherNodes()
		story(t, n)
	})
}

func TestPodGetsItsHairpinAlsoAfterAFlushThatNobodyHasNoticed(t *testing.T) {
	n := newNode(t, nil)
	for i, before := range []string{"true", "true", "nft flush ruleset"} {
		shell(t, before)
		hairpin := fmt.Sprintf("%s . %[1]s", n.attach(newSandbox(t, fmt.Sprint("pod", i))))
		if table := shell(t, "nft list table ip minilet"); !strings.Contains(table, hairpin) {
			t.Errorf("%s is missing:\n%s", hairpin, table)
		}
	}
	shell(t, "nft list table ip minilet | nft --check -f -")
}

// The machine's module cannot be unloaded for a test, so a script plays the kernel's part.
func TestLoadingTheModuleLeavesOtherBridgesAsTheyWere(t *testing.T) {
	dir := t.TempDir()
	modprobe, sysctls := dir+"/modprobe", dir+"/bridge-nf-call-"
	if err := loadBridgeNetfilter(modprobe, sysctls); err == nil {
		t.Error("a missing modprobe is no error")
	}
	shell(t, fmt.Sprintf(`printf '#!/bin/sh\n[ $1 = br_netfilter ] && echo 1 | tee %siptables %[1]sip6tables %[1]sarptables' >%s; chmod +x %[2]s`, sysctls, modprobe))
	for _, want := range []string{"000", "001"} {
		err := loadBridgeNetfilter(modprobe, sysctls)
		if got := readSysctl(sysctls+"arptables") + readSysctl(sysctls+"ip6tables") + readSysctl(sysctls+"iptables"); err != nil || got != want {
			t.Errorf("the sysctls are %s, want %s: %v", got, want, err)
		}
		writeFile(t, sysctls+"iptables", "1") // the host's own choice, which the next agent must keep
	}
}
