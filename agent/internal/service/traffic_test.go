//go:build privileged

package service

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/runtime/netfilter"
	"github.com/minilet/minilet/runtime/network"
	"github.com/minilet/minilet/test/testhost"
)

func withProtocol(protocol v1.Protocol) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.Ports[0].Protocol, s.Ports[0].TargetPort = protocol, intstr.FromInt32(8080) }
}

func withSources(ranges ...string) func(*v1.ServiceSpec) {
	return func(s *v1.ServiceSpec) { s.LoadBalancerSourceRanges = ranges }
}

func only(m machine) string { return netip.PrefixFrom(m.address, m.address.BitLen()).String() }

// writeEndpoint declares a LoadBalancer on a port, that leads to the port 8080 of one address.
func (l *lab) writeEndpoint(name string, port int32, address netip.Addr) *v1.Service {
	storetest.Declare(l.t, l.store, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressType(ipfamily.Of(address)),
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{address.String()}}}, Ports: []discoveryv1.EndpointPort{{Port: new(int32(8080))}},
	})
	return l.declare(newService(name, balanced, func(s *v1.ServiceSpec) { s.Selector, s.Ports[0].Port = nil, port }))
}

func TestOnlyAPodThatReachesItselfLosesItsAddress(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		server, client, laptop, gateway := l.pod("web"), l.pod("client"), l.neighbour("laptop", 9), nth(l.pods, 1)
		l.must(network.CheckFiltered(server.address))
		web, written := l.declare(newService("web", balanced)), l.writeEndpoint("written", 81, server.address)
		for _, to := range []netip.AddrPort{clusterPort(web), l.nodePort(web), netip.AddrPortFrom(l.lan.Addr(), 80), clusterPort(written), l.nodePort(written)} {
			l.want(client, to, seen(server, client.address))
			l.want(server, to, seen(server, gateway))
		}
		l.want(laptop, l.nodePort(web), seen(server, laptop.address))
		l.want(l.host(), l.nodePort(web), seen(server, l.lan.Addr()))
		l.want(l.host(), clusterPort(web), seen(server, gateway))

		l.t.Log("The rest of the range is refused, and all of it is closed to a neighbour that routes it here")
		l.serve(l.host(), 22)
		empty := l.declare(newService("empty", withType(v1.ServiceTypeNodePort), func(s *v1.ServiceSpec) { s.Selector["app"] = "none" }))
		for _, to := range []netip.AddrPort{clusterPort(empty), l.nodePort(empty), netip.AddrPortFrom(clusterPort(web).Addr(), 22)} {
			l.want(client, to, refused)
			l.want(l.host(), to, refused)
		}
		shell(l.t, fmt.Sprintf("ip -n laptop route add %s via %s", l.services, l.lan.Addr()))
		l.wantSilence(laptop, clusterPort(web))
		if got := ask(laptop, netip.AddrPortFrom(clusterPort(web).Addr(), 22), 200*time.Millisecond); strings.Contains(got, "sees") {
			l.t.Errorf("the host's own port answers on a cluster IP: %s", got)
		}
	})
}

// Of two chains with one priority, the newer comes first.
func TestPodIsRefusedAheadOfAFirewallThatWasLoadedLater(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		client := l.pod("client")
		empty := l.declare(newService("empty", withType(v1.ServiceTypeNodePort)))
		shell(l.t, `nft 'add table inet theirs; add chain inet theirs input { type filter hook input priority 0; policy drop; }'`)
		defer shell(l.t, "nft delete table inet theirs")
		l.must(netfilter.OpenFirewall(l.t.Context()))
		l.want(client, clusterPort(empty), refused)
		l.want(client, l.nodePort(empty), refused)
	})
}

func TestWrittenEndpointReachesANASThroughTheHostsFirewall(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		nas, laptop := l.neighbour("nas", 20), l.neighbour("laptop", 9)
		l.serve(nas, 8080)
		shell(l.t, `nft 'add table inet theirs; add chain inet theirs forward { type filter hook forward priority 0; policy drop; }'`)
		defer shell(l.t, "nft delete table inet theirs")
		l.must(netfilter.OpenFirewall(l.t.Context()))
		files, answer := l.writeEndpoint("files", 445, nas.address), seen(nas, l.lan.Addr())
		published := []netip.AddrPort{l.nodePort(files), netip.AddrPortFrom(l.lan.Addr(), 445)}
		for _, to := range published { // there has been no pod yet
			l.want(laptop, to, answer)
		}
		client := l.pod("client")
		for _, to := range append(published, clusterPort(files)) {
			l.want(client, to, answer)
			l.want(l.host(), to, answer)
		}
		shell(l.t, fmt.Sprintf("ip -n laptop route add %s via %s", l.services, l.lan.Addr()))
		l.wantSilence(laptop, clusterPort(files))
	})
}

func TestSourceRangesGuardAllButTheClusterIP(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		server, client, friend, stranger := l.pod("web"), l.pod("client"), l.neighbour("friend", 8), l.neighbour("stranger", 9)
		web := l.declare(newService("web", balanced, withSources("203.0.113.0/24", only(friend))))
		for _, to := range []netip.AddrPort{netip.AddrPortFrom(l.lan.Addr(), 80), l.nodePort(web)} {
			l.want(friend, to, seen(server, friend.address))
			l.want(l.host(), to, seen(server, l.lan.Addr()))
			l.wantSilence(stranger, to)
			l.wantSilence(client, to)
		}
		l.want(client, clusterPort(web), seen(server, client.address))
		l.declare(newService("web", balanced))
		l.want(stranger, l.nodePort(web), seen(server, stranger.address))
	})
}

func TestUDPFlowFollowsTheServicesPodsAndRanges(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		first, second, laptop := l.pod("web"), l.pod("second"), l.neighbour("laptop", 9)
		web := l.declare(newService("web", balanced, withProtocol(v1.ProtocolUDP)))
		flow, err := inside(laptop, func() (net.Conn, error) { return net.Dial("udp", l.nodePort(web).String()) })
		l.must(err)
		defer flow.Close()
		exchange := func() string {
			answer := make([]byte, 100)
			_, _ = flow.Write([]byte("?"))
			l.must(flow.SetReadDeadline(time.Now().Add(200 * time.Millisecond)))
			length, err := flow.Read(answer)
			return fmt.Sprint(string(answer[:length]), err)
		}
		l.await(seen(first, laptop.address), exchange)
		toSecond := func(s *v1.ServiceSpec) { s.Selector["app"] = "second" }
		l.declare(newService("web", balanced, withProtocol(v1.ProtocolUDP), toSecond))
		l.await(seen(second, laptop.address), exchange)
		l.declare(newService("web", balanced, withProtocol(v1.ProtocolUDP), toSecond, withSources(only(first))))
		l.await("timeout", exchange)
	})
}

func TestClientKeepsItsPodThroughChangesAndARestart(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		for _, name := range []string{"a", "b", "c"} {
			l.pod(name)
			pod, _ := l.store.Pods.Get("shop", name)
			pod = pod.DeepCopy()
			pod.Labels["app"] = "web"
			l.store.Pods.Put(pod)
		}
		sticky := func(seconds int32) netip.AddrPort {
			return clusterPort(l.declare(newService("web", func(s *v1.ServiceSpec) {
				s.SessionAffinity, s.SessionAffinityConfig = v1.ServiceAffinityClientIP, &v1.SessionAffinityConfig{ClientIP: &v1.ClientIPConfig{TimeoutSeconds: &seconds}}
			})))
		}
		chosen := ask(l.host(), sticky(1000), testhost.Patience)
		if !strings.Contains(chosen, "sees") {
			l.t.Fatal(chosen)
		}
		for i := range int32(10) {
			if i%3 == 0 {
				l.stop()
				l.start()
			}
			l.want(l.host(), sticky(2000+i), chosen)
		}
	})
}

// Many kernels that track SCTP have no sockets for it, so the first packet of an association is made by hand.
func TestSCTPIsRedirected(t *testing.T) {
	inBothFamilies(t, func(l *lab) {
		server, client := l.pod("web"), l.pod("client")
		to := clusterPort(l.declare(newService("web", withProtocol(v1.ProtocolSCTP))))
		raw := map[bool]string{true: "ip4:132", false: "ip6:132"}[to.Addr().Is4()]
		receiver, err := inside(server, func() (net.PacketConn, error) { return net.ListenPacket(raw, "") })
		l.must(err)
		defer receiver.Close()
		sender, err := inside(client, func() (net.Conn, error) { return net.Dial(raw, to.Addr().String()) })
		l.must(err)
		defer sender.Close()

		header := []byte{0x30, 0x39, 0, byte(to.Port()), 0, 0, 0, 0, 0, 0, 0, 0}
		packet := append(header, 1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1) // an INIT chunk
		binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
		l.await(fmt.Sprint(client.address, " 8080"), func() string {
			_, _ = sender.Write(packet)
			l.must(receiver.SetReadDeadline(time.Now().Add(200 * time.Millisecond)))
			got := make([]byte, 100)
			_, from, _ := receiver.ReadFrom(got)
			return fmt.Sprint(from, " ", binary.BigEndian.Uint16(got[2:]))
		})
	})
}

// The table is as release 47a9bda wrote it, but for the stray chain, which stands for one that a later release drops.
const tableOfTheLastRelease = `table ip minilet-services {
	set clients.shop.web.web { type ipv4_addr; flags dynamic,timeout; elements = { 192.0.2.77 timeout 1h }; }
	chain dispatch {
		ip daddr 10.86.0.9 tcp dport 80 ip saddr @clients.shop.web.web update @clients.shop.web.web { ip saddr timeout 1h } dnat to POD:8080
		ip daddr 10.86.0.9 tcp dport 80 update @clients.shop.web.web { ip saddr timeout 1h } dnat to POD:8080
	}
	chain refuse { ip daddr 10.86.0.0/16 reject; }
	chain postrouting { type nat hook postrouting priority 100; ct original ip daddr 10.86.0.9 masquerade; }
	chain prerouting { type nat hook prerouting priority -100; jump dispatch; }
	chain output { type nat hook output priority -100; jump dispatch; }
	chain filter-input { type filter hook input priority 0; ct state new jump refuse; }
	chain filter-forward { type filter hook forward priority 0; ct state new jump refuse; }
	chain filter-output { type filter hook output priority 0; ct state new jump refuse; }
	chain stray { type nat hook prerouting priority -101; ip daddr 10.86.0.1 tcp dport 443 dnat to 10.86.0.1:6487; }
}`

func TestUpgradeTakesOverTheTableWithNoGap(t *testing.T) {
	l := newLab(t, netip.MustParsePrefix(testhost.NodeIP+"/24"), netip.MustParsePrefix("10.87.0.0/24"), netip.MustParsePrefix("10.86.0.0/16"))
	server, client, to := l.pod("web"), l.pod("client"), netip.MustParseAddrPort("10.86.0.9:80")
	l.stop()
	storetest.Declare(t, l.store, newService("web", withIP("10.86.0.9"), func(s *v1.ServiceSpec) {
		s.SessionAffinity, s.SessionAffinityConfig = v1.ServiceAffinityClientIP, &v1.SessionAffinityConfig{ClientIP: &v1.ClientIPConfig{TimeoutSeconds: new(int32(3600))}}
	}))
	shell(t, "nft -f - <<'END'\n"+strings.ReplaceAll(tableOfTheLastRelease, "POD", server.address.String())+"\nEND")
	before, after := seen(server, nth(l.pods, 1)), seen(server, client.address)
	l.want(client, to, before)
	// The pods' table is taken over first, and the old one of Services counts on it for this.
	shell(t, fmt.Sprintf("nft add rule ip %s dispatch fib daddr type local tcp dport 30080 dnat to %s:8080", tableName, server.address))
	l.want(server, netip.AddrPortFrom(l.lan.Addr(), 30080), before)

	wrong := make(chan string)
	go func() {
		got := before
		for deadline := time.Now().Add(testhost.Patience); got == before && time.Now().Before(deadline); {
			got = ask(client, to, 900*time.Millisecond) // too short for a second SYN
		}
		wrong <- strings.TrimPrefix(got, after)
	}()
	l.start()
	if got := <-wrong; got != "" {
		t.Errorf("during the upgrade a client got: %s", got)
	}
	if table := shell(t, "nft list table ip "+tableName); strings.Contains(table, "stray") || !strings.Contains(table, "192.0.2.77") {
		t.Errorf("the table keeps an old chain, or has forgotten a client:\n%s", table)
	}
}
