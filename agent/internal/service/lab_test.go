//go:build privileged

package service

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/minilet/minilet/agent/internal/hostnet"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/runtime/network"
	"github.com/minilet/minilet/test/testhost"
)

// A lab is the test host with Services and the pods' real bridge, in one family. Its pods and neighbours are bare network
// namespaces, whose sockets this process holds.
type lab struct {
	*Manager
	t                   *testing.T
	lan, pods, services netip.Prefix
	network             *network.Network
	store               *store.Store
	stop                func() // as if the agent had died
}

// A machine is a network namespace. With no name it is the host.
type machine struct {
	name    string
	address netip.Addr
}

func inBothFamilies(t *testing.T, story func(*lab)) {
	for family, ranges := range map[v1.IPFamily][3]string{
		v1.IPv4Protocol: {testhost.NodeIP + "/24", "10.87.0.0/24", "10.86.0.0/16"},
		v1.IPv6Protocol: {"2001:db8:1::2/64", "fd00:87::/64", "fd00:86::/112"},
	} {
		t.Run(string(family), func(t *testing.T) {
			story(newLab(t, netip.MustParsePrefix(ranges[0]), netip.MustParsePrefix(ranges[1]), netip.MustParsePrefix(ranges[2])))
		})
	}
}

func newLab(t *testing.T, lan, pods, services netip.Prefix) *lab {
	testhost.Require(t)
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	l := &lab{t: t, lan: lan, pods: pods, services: services, store: store.New(log, "node")}
	// As on a host where minilet has loaded the module: only the pods' bridge is filtered, by its own option.
	shell(t, `cd /proc/sys/net; echo 0 | tee bridge/bridge-nf-call-ip*tables ipv6/conf/*/accept_dad; ip address replace `+lan.String()+` dev uplink`)
	var err error
	if l.network, err = network.Open(network.Config{StateDir: t.TempDir(), BinDirs: []string{"/usr/lib/cni"}, PodCIDRs: ipfamily.Prefixes{pods}, Log: log}); err != nil {
		t.Fatal(err)
	}
	l.must(l.store.Stage(func(tx *store.Tx) error { tx.MarkComplete(); return nil }))
	l.start()
	t.Cleanup(func() {
		l.stop()
		l.must(l.Purge())
		l.must(l.network.Purge(context.Background()))
		if left := shell(t, `nft list ruleset; for v in 4 6; do for p in 87 88; do ip -$v route show table all proto $p; done; done; ip -o address show deprecated`); left != "" {
			t.Errorf("Purge leaves:\n%s", left)
		}
	})
	return l
}

// start makes a Manager, which knows of an earlier one only what the kernel and the store have.
func (l *lab) start() {
	log := slog.New(slog.NewTextHandler(l.t.Output(), nil))
	m := New(Config{
		CIDRs: ipfamily.Prefixes{l.services}, Store: l.store, Log: log, Forward: l.network.Forward,
		NodeIPs: func() ipfamily.Addrs { return ipfamily.Addrs{l.lan.Addr()} }, Serves: func(*v1.Pod) bool { return true },
	})
	l.Manager, m.started = m, true
	l.sync()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	running.Go(func() {
		if err := hostnet.Watch(ctx, log, func(host hostnet.Host) error { m.SubnetsChanged(host); return nil }); err != nil {
			l.t.Error(err)
		}
	})
	l.stop = func() { cancel(); running.Wait() }
}

func (l *lab) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) sync() {
	l.t.Helper()
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.must(l.Manager.sync())
}

func nth(subnet netip.Prefix, n int) netip.Addr {
	address := subnet.Masked().Addr()
	for range n {
		address = address.Next()
	}
	return address
}

func (l *lab) host() machine { return machine{address: l.lan.Addr()} }

func (l *lab) namespace(name string) {
	shell(l.t, fmt.Sprintf("ip netns add %s; ip netns exec %[1]s sh -ec 'ip link set lo up; echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad'", name))
	l.t.Cleanup(func() { shell(l.t, "ip netns del "+name) })
}

// neighbour is the n-th machine of the LAN. It has no route to pods or cluster IPs.
func (l *lab) neighbour(name string, n int) machine {
	l.namespace(name)
	address := nth(l.lan, n)
	shell(l.t, fmt.Sprintf(`ip link add %s up master uplink type veth peer name eth0 netns %[1]s
		ip -n %[1]s address add %s/%d dev eth0; ip -n %[1]s link set eth0 up`, name, address, l.lan.Bits()))
	l.t.Cleanup(func() { shell(l.t, "ip link del "+name) })
	return machine{name, address}
}

// pod is ready, has its name for the label "app", and answers on its port "http", 8080.
func (l *lab) pod(name string) machine {
	l.namespace(name)
	pod := newPod(0, 8080)
	pod.Name, pod.UID, pod.Labels["app"] = name, types.UID(name), name
	addresses, err := l.network.Attach(l.t.Context(), pod, "/run/netns/"+name)
	l.must(err)
	m := machine{name, addresses[0]}
	l.serve(m, 8080)
	pod.Status.PodIPs[0].IP = m.address.String()
	l.store.Pods.Put(pod)
	return m
}

// declare returns the Service as it is served, once its rules are written.
func (l *lab) declare(service *v1.Service) *v1.Service {
	storetest.Declare(l.t, l.store, service)
	l.sync()
	served, _ := l.store.Services.Get(service.Namespace, service.Name)
	return served
}

func clusterPort(s *v1.Service) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(s.Spec.ClusterIP), uint16(s.Spec.Ports[0].Port))
}

func (l *lab) nodePort(s *v1.Service) netip.AddrPort {
	return netip.AddrPortFrom(l.lan.Addr(), uint16(s.Spec.Ports[0].NodePort))
}

// inside makes a socket on a machine.
func inside[T io.Closer](m machine, open func() (T, error)) (socket T, err error) {
	if m.name == "" {
		return open()
	}
	var thread sync.WaitGroup
	thread.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		own, _ := netns.Get()
		defer own.Close()
		other, _ := netns.GetFromName(m.name)
		defer other.Close()
		if err = netns.Set(other); err == nil {
			socket, err = open()
			_ = netns.Set(own)
		}
	})
	thread.Wait()
	return socket, err
}

// serve answers TCP and UDP with the machine's name and the client's address.
func (l *lab) serve(m machine, port int) {
	listener, err := inside(m, func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(":", port)) })
	l.must(err)
	socket, err := inside(m, func() (net.PacketConn, error) { return net.ListenPacket("udp", fmt.Sprint(":", port)) })
	l.must(err)
	l.t.Cleanup(func() { listener.Close(); socket.Close() })
	answer := func(client net.Addr) []byte {
		return []byte(seen(m, netip.MustParseAddrPort(client.String()).Addr()))
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write(answer(conn.RemoteAddr()))
			conn.Close()
		}
	}()
	go func() {
		query := make([]byte, 1)
		for _, client, err := socket.ReadFrom(query); err == nil; _, client, err = socket.ReadFrom(query) {
			_, _ = socket.WriteTo(answer(client), client)
		}
	}()
}

func seen(by machine, client netip.Addr) string { return fmt.Sprintf("%q sees %s", by.name, client) }

// ask returns the answer, or what has gone wrong.
func ask(from machine, to netip.AddrPort, patience time.Duration) string {
	conn, err := inside(from, func() (net.Conn, error) { return net.DialTimeout("tcp", to.String(), patience) })
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

const refused = "connection refused"

func (l *lab) want(from machine, to netip.AddrPort, want string) {
	l.t.Helper()
	if got := ask(from, to, 20*time.Second); !strings.HasSuffix(got, want) {
		l.t.Errorf("from %q to %s: got %s, want %s", from.name, to, got, want)
	}
}

// wantSilence holds under load too, since the kernel completes a handshake by itself.
func (l *lab) wantSilence(from machine, to netip.AddrPort) {
	l.t.Helper()
	if got := ask(from, to, 200*time.Millisecond); !strings.HasSuffix(got, "timeout") {
		l.t.Errorf("from %q to %s: got %s, want no answer", from.name, to, got)
	}
}

// await waits until what look returns contains want.
func (l *lab) await(want string, look func() string) {
	l.t.Helper()
	var got string
	met := func(context.Context) (bool, error) { got = look(); return strings.Contains(got, want), nil }
	if wait.PollUntilContextTimeout(l.t.Context(), 20*time.Millisecond, testhost.Patience, true, met) != nil {
		l.t.Fatalf("waited in vain for %q, and got %q; the events are:\n%s", want, got, l.events())
	}
}

func (l *lab) events() (messages string) {
	for _, event := range l.store.Events.List("") {
		messages += event.Message + "\n"
	}
	return messages
}
