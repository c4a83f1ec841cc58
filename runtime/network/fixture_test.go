//go:build privileged

package network

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netns"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/minilet/minilet/runtime/ipfamily"
	"github.com/minilet/minilet/test/testhost"
)

// The throwaway host's address on its link to the outside, and the address of the namespace that plays the outside.
const (
	hostAddress    = "198.51.100.1"
	outsideAddress = "198.51.100.2"
)

// A node is a Network that is purged, and checked for leftovers, after the test.
type node struct {
	*Network
	t *testing.T
}

func newNode(t *testing.T, adjust func(*Config)) *node {
	testhost.Require(t)
	shell(t, "nft flush ruleset; echo 0 >/proc/sys/net/ipv4/ip_forward; echo 0 >/proc/sys/net/ipv6/conf/all/forwarding")
	n := &node{t: t, Network: &Network{cfg: Config{
		StateDir: t.TempDir(),
		BinDirs:  []string{t.TempDir(), "/usr/lib/cni"},
		PodCIDRs: ipfamily.Prefixes{netip.MustParsePrefix("10.88.0.0/24")},
		Log:      slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}}
	n.restart(adjust)
	const sysctls = "cd /proc/sys/net; grep . ipv4/ip_forward ipv[46]/conf/default/forwarding ipv6/conf/*/accept_ra ipv4/conf/*/route_localnet | grep -E 'ip_f|default|uplink'"
	before := shell(t, sysctls)
	t.Cleanup(func() {
		if err := n.Purge(context.Background()); err != nil {
			t.Errorf("Purge: %v", err)
		}
		if after := shell(t, sysctls); after != before {
			t.Errorf("the sysctls were\n%safter Purge they are\n%s", before, after)
		}
		left := strings.ToLower(shell(t, "ip -br link; nft list ruleset; ls -A "+n.cfg.StateDir+" /var/lib"))
		for _, trace := range []string{"minilet", "cni", "network"} {
			if strings.Contains(left, trace) {
				t.Errorf("%q is left after Purge:\n%s", trace, left)
			}
		}
	})
	return n
}

func (n *node) restart(adjust func(*Config)) {
	cfg := n.cfg
	if adjust != nil {
		adjust(&cfg)
	}
	var err error
	if n.Network, err = Open(cfg); err != nil {
		n.t.Fatal(err)
	}
}

// keepRules runs KeepRules until the test ends or stop is called, and returns when it follows the host.
func (n *node) keepRules() (stop func()) {
	ctx, cancel := context.WithCancel(n.t.Context())
	var keeper sync.WaitGroup
	keeper.Go(func() { n.KeepRules(ctx) })
	stop = func() { cancel(); keeper.Wait() }
	n.t.Cleanup(stop)
	eventually(n.t, "forwarding is watched", func() bool {
		n.rules.mu.Lock()
		defer n.rules.mu.Unlock()
		return len(n.rules.watches) == len(families)
	})
	return stop
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	met := func(context.Context) (bool, error) { return condition(), nil }
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, testhost.Patience, true, met) != nil {
		t.Fatalf("waited in vain until %s; the rules are:\n%s", what, shell(t, "nft list ruleset"))
	}
}

// useChain configures a network of ptp and host-local, followed by these plugins.
func (n *node) useChain(name string, more ...string) {
	first := fmt.Sprintf(`{"type":"ptp","ipam":{"type":"host-local","subnet":"10.99.0.0/24","dataDir":%q}}`, n.bridge.leaseDir)
	writeFile(n.t, filepath.Join(n.cfg.ConfDir, "10.conflist"),
		fmt.Sprintf(`{"cniVersion":"0.4.0","name":%q,"plugins":[%s]}`, name, strings.Join(append([]string{first}, more...), ",")))
}

// plugin installs a shell script as a plugin, and returns its configuration.
func (n *node) plugin(name, script string) string {
	writeFile(n.t, filepath.Join(n.cfg.BinDirs[0], name), "#!/bin/sh\n"+script+"\n")
	return fmt.Sprintf(`{"type":%q}`, name)
}

func (n *node) attach(p *sandbox) netip.Addr {
	n.t.Helper()
	ips, err := n.Attach(n.t.Context(), p.Pod, p.netns)
	if err != nil || len(ips) != 1 {
		n.t.Fatalf("Attach: %v, %v", ips, err)
	}
	return ips[0]
}

func (n *node) detach(p *sandbox) {
	n.t.Helper()
	if err := n.Detach(n.t.Context(), p.UID, p.netns); err != nil {
		n.t.Fatalf("Detach: %v", err)
	}
}

func (n *node) leases() []string {
	files, _ := filepath.Glob(n.bridge.leaseDir + "/*/10.*")
	return files
}

func (n *node) wantHeld(want int) {
	n.t.Helper()
	if pods, err := n.Pods(); err != nil || len(pods) != want || len(n.leases()) != want {
		n.t.Errorf("pods %v (%v) and leases %v; want %d of each", pods, err, n.leases(), want)
	}
}

type sandbox struct {
	*v1.Pod
	netns string
}

func newSandbox(t *testing.T, name string, ports ...v1.ContainerPort) *sandbox {
	shell(t, fmt.Sprintf("ip netns add %s && ip -n %[1]s link set lo up", name))
	t.Cleanup(func() { shell(t, "ip netns del "+name) })
	pod := podWith(name, v1.PodSpec{Containers: []v1.Container{{Ports: ports}}})
	pod.UID = types.UID("uid-" + name)
	return &sandbox{Pod: pod, netns: "/run/netns/" + name}
}

// newOutside makes a neighbour of the host that has no route to pods, and returns its namespace.
func newOutside(t *testing.T) string {
	outside := newSandbox(t, "outside")
	shell(t, "ip link add wan type veth peer name eth0 netns outside && ip addr add "+hostAddress+"/24 dev wan && ip link set wan up && "+
		"ip -n outside addr add "+outsideAddress+"/24 dev eth0 && ip -n outside link set eth0 up")
	t.Cleanup(func() { shell(t, "ip link del wan") })
	return outside.netns
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-c", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// inside makes a socket in a network namespace; "" is the host's.
func inside[T io.Closer](path string, open func() (T, error)) (socket T, err error) {
	if path == "" {
		return open()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		own, _ := netns.Get()
		defer own.Close()
		other, _ := netns.GetFromPath(path)
		defer other.Close()
		if err = netns.Set(other); err == nil {
			socket, err = open()
			_ = netns.Set(own)
		}
	}()
	<-done
	return socket, err
}

// serve tells each client the address that it came from.
func serve(t *testing.T, path, address string) {
	listener, err := inside(path, func() (net.Listener, error) { return net.Listen("tcp", address) })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
			_, _ = io.WriteString(conn, host)
			conn.Close()
		}
	}()
}

func ask(path, address string, patience time.Duration) (string, error) {
	conn, err := inside(path, func() (net.Conn, error) { return net.DialTimeout("tcp", address, patience) })
	if err != nil {
		return "", err
	}
	defer conn.Close()
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// wantSeenAs connects from a namespace to a server, and checks the source address that arrives.
func wantSeenAs(t *testing.T, path, address, want string) {
	t.Helper()
	if got, err := ask(path, address, 10*time.Second); err != nil || got != want {
		t.Errorf("from %q to %s: seen as %q, %v; want %s", path, address, got, err, want)
	}
}

// A path is a connection from a namespace to an address.
type path struct{ from, to string }

// awaitOpen waits until each path answers.
func awaitOpen(t *testing.T, paths ...path) {
	t.Helper()
	for _, p := range paths {
		eventually(t, fmt.Sprintf("%q reaches %s", p.from, p.to), func() bool { _, err := ask(p.from, p.to, 200*time.Millisecond); return err == nil })
	}
}

// wantClosed checks that no path answers. The kernel completes a handshake by itself, so load does not hide an open one.
func wantClosed(t *testing.T, paths ...path) {
	t.Helper()
	var asking sync.WaitGroup
	for _, p := range paths {
		asking.Go(func() {
			if _, err := ask(p.from, p.to, 300*time.Millisecond); err == nil {
				t.Errorf("%q reaches %s", p.from, p.to)
			}
		})
	}
	asking.Wait()
}
