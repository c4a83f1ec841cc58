//go:build privileged

package traffic

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/minilet/minilet/runtime/internal/process"
	"github.com/minilet/minilet/runtime/traffic/control"
	"github.com/minilet/minilet/runtime/traffic/snapshot"
	"github.com/minilet/minilet/test/testhost"
)

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, testhost.Patience, true, func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func newRunDir(t *testing.T) string {
	testhost.Require(t)
	dir, err := os.MkdirTemp("/run", "traffic") // t.TempDir can be too long for a socket.
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(folder(dir+"/traffic").killAll(context.Background()), os.RemoveAll(dir))) })
	return dir
}

// agent is what an agent does with the package, from its start to its end.
type agent struct {
	*Process
	t    *testing.T
	stop func() // ends Run
}

func (a agent) leave() { a.stop(); a.Detach() }

func startAgent(t *testing.T, runDir string) agent {
	p, err := Open(t.Context(), Config{RunDir: runDir, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() { defer close(ended); p.Run(ctx) }()
	a := agent{p, t, func() { cancel(); <-ended }}
	t.Cleanup(a.leave)
	eventually(t, "a process of this release", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.current != nil && p.current.isThisRelease()
	})
	return a
}

// say has the process answer with these words, which shows what snapshot it has.
func (a agent) say(words string) {
	must(a.t, a.SetIngress(snapshot.Ingress{Challenges: map[string]string{"token": words}}))
}

func (a agent) serve(words string) netip.AddrPort {
	a.say(words)
	bound, err := a.Listen(HTTP, anyPort)
	must(a.t, err)
	return bound[0]
}

func (a agent) processes() (pids []int) {
	must(a.t, a.dir.each(func(d *process.Daemon) error { pids = append(pids, d.PID); return nil }))
	return pids
}

// client is one connection, with no retries.
type client struct {
	net.Conn
	t *testing.T
}

func dial(t *testing.T, address netip.AddrPort) client {
	t.Helper()
	conn, err := net.Dial("tcp", address.String())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(testhost.Patience)))
	return client{conn, t}
}

func (c client) expect(words string) client {
	c.t.Helper()
	_, err := io.WriteString(c, "GET /.well-known/acme-challenge/token HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	must(c.t, err)
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	must(c.t, err)
	defer response.Body.Close()
	if got, err := io.ReadAll(response.Body); err != nil || string(got) != words {
		c.t.Fatalf("the answer is %q, %v; want %q", got, err, words)
	}
	return c
}

func refused(address netip.AddrPort) bool {
	conn, err := net.Dial("tcp", address.String())
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED)
}

func TestProcessOutlivesItsAgentAndIsAdopted(t *testing.T) {
	dir := newRunDir(t)
	first := startAgent(t, dir)
	address, pids := first.serve("first"), first.processes()
	first.leave()
	open := dial(t, address).expect("first")

	second := startAgent(t, dir)
	open.expect("first")
	if again := second.serve("second"); again != address || !slices.Equal(second.processes(), pids) || len(pids) != 1 {
		t.Fatalf("processes %v served %s, and %v serve %s", pids, address, second.processes(), again)
	}
	open.expect("second")

	second.stop()
	must(t, second.Purge(t.Context()))
	if left, _ := os.ReadDir(dir); len(left) > 0 || len(second.processes()) > 0 || !refused(address) {
		t.Errorf("left: files %v, processes %v, or the port", left, second.processes())
	}
}

func TestProcessHasNoRootAndNoFiles(t *testing.T) {
	a := startAgent(t, newRunDir(t))
	proc := fmt.Sprint("/proc/", a.processes()[0])
	threads, _ := filepath.Glob(proc + "/task/*/status")
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		must(t, err)
		ids := strings.Repeat(fmt.Sprint("\t", control.User), 4)
		for _, want := range []string{"Uid:" + ids, "Gid:" + ids, "CapPrm:\t0000000000000000", "Groups:\t \n"} {
			if !strings.Contains(string(status), want) {
				t.Fatalf("%s lacks %q:\n%s", thread, want, status)
			}
		}
	}
	if files, err := os.ReadDir(proc + "/root"); err != nil || len(files) > 0 || len(threads) == 0 {
		t.Errorf("it sees %v, %v, with threads %v", files, err, threads)
	}
}

func TestClientsWaitWhileAKilledProcessIsReplaced(t *testing.T) {
	a := startAgent(t, newRunDir(t))
	address := a.serve("before")
	for _, words := range []string{"one", "two", "three"} {
		must(t, a.dir.killAll(t.Context()))
		a.say(words)
		dial(t, address).expect(words)
	}
}

func TestProcessWithNothingToServeEndsWithItsAgent(t *testing.T) {
	a := startAgent(t, newRunDir(t))
	address := a.serve("open")
	_, err := a.Listen(HTTP)
	must(t, err)
	if !refused(address) {
		t.Error("the port is still open")
	}
	a.leave()
	eventually(t, "the process to end", func() bool { return len(a.processes()) == 0 })
}

func TestProcessOutOfReachGivesUpItsPorts(t *testing.T) {
	dir := newRunDir(t)
	first := startAgent(t, dir)
	address := first.serve("first")
	first.leave()
	must(t, os.RemoveAll(dir))

	second := startAgent(t, dir)
	second.say("second")
	_, err := second.Listen(HTTP, address)
	must(t, err)
	dial(t, address).expect("second")
}

func TestTakenPortChangesNothing(t *testing.T) {
	a := startAgent(t, newRunDir(t))
	address := a.serve("still")
	other, err := net.Listen("tcp", "127.0.0.2:8080")
	must(t, err)
	defer other.Close()
	free := netip.MustParseAddrPort("127.0.0.3:8080")
	if _, err := a.Listen(HTTP, free, netip.MustParseAddrPort(other.Addr().String())); !errors.Is(err, unix.EADDRINUSE) {
		t.Fatalf("got %v", err)
	}
	dial(t, address).expect("still")
	eventually(t, "the other port to close", func() bool { return refused(free) })
}

// oldRunDir makes the test binary an agent of an earlier release, which serves and leaves.
const oldRunDir = "OLD_RELEASE_RUN_DIR"

func TestUpgradeKeepsSocketsAndConnections(t *testing.T) {
	address := netip.MustParseAddrPort("127.0.0.4:8080")
	if dir := os.Getenv(oldRunDir); dir != "" {
		old := startAgent(t, dir)
		old.say("old")
		_, err := old.Listen(HTTP, address)
		must(t, err)
		return
	}
	dir := newRunDir(t)
	program, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	release := t.TempDir() + "/old"
	must(t, os.WriteFile(release, program, 0o700))
	cmd := exec.CommandContext(t.Context(), release, "-test.run", t.Name())
	cmd.Env = append(os.Environ(), oldRunDir+"="+dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	open := dial(t, address).expect("old")

	a := startAgent(t, dir)
	dial(t, address).expect("old").Close()
	if pids := a.processes(); len(pids) != 2 {
		t.Fatalf("with a connection open to the old process, there are %v", pids)
	}
	a.say("new")
	open.expect("new").Close()
	eventually(t, "the old process to end", func() bool { return len(a.processes()) == 1 })
	dial(t, address).expect("new")
}
