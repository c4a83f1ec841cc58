//go:build privileged

package runtime

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/logs"
	"github.com/minilet/minilet/runtime/ocispec"
)

// flood prints the numbers 1 to 200,000, far more than a pipe holds, once the test says "go".
const flood = `echo ready >&2; until [ -e /cues/go ]; do sleep 0.01; done; seq 200000; touch /cues/done`

// floodWhileAway starts flood and has it run between leave and the agent's return.
func (n *testNode) floodWhileAway(leave func(), awaitEnd func(done string) error) Run {
	run, cues := firstRun(n.pod(v1.PodSpec{}), 0), n.t.TempDir()
	n.start(run, n.script(flood, ocispec.Mount{Source: cues, Destination: "/cues"}))
	n.awaitLog(run, "ready")
	n.close()
	leave()
	n.must(os.WriteFile(cues+"/go", nil, 0o600))
	n.eventually("the flood has ended", func() error { return awaitEnd(cues + "/done") })
	return run
}

func (n *testNode) killKeeper() {
	keepers := func() []int { return processesWith(logs.KeeperName + "\x00" + n.settings.LogDir + "\x00") }
	if len(keepers()) != 1 {
		n.t.Fatalf("the log keepers are %v", keepers())
	}
	n.must(unix.Kill(keepers()[0], unix.SIGKILL))
	n.eventually("the log keeper has ended", func() error { return noneOf(keepers()) })
}

func TestLogsNeverBlockAndLoseNothingWithBothDaemonsDown(t *testing.T) {
	n := newTestNode(t)
	run := n.floodWhileAway(func() { n.daemon.Kill(t) }, func(done string) error { return unix.Access(done, unix.F_OK) })
	n.daemon.Start(t)
	n.open()

	var got strings.Builder
	followed := make(chan error)
	go func() { followed <- n.cfg.Logs.Read(n.ctx, run.Log(), logs.ReadOptions{Follow: true}, &got) }()
	n.finish(run)
	n.must(<-followed)
	want := []byte("ready\n")
	for i := range 200000 {
		want = fmt.Appendln(want, i+1)
	}
	if got.String() != string(want) {
		t.Errorf("got %d bytes, which differ from the %d written", got.Len(), len(want))
	}
}

func TestLogsThatRanOutOfRoomEndTheHungRun(t *testing.T) {
	var spools string
	n := newTestNode(t, func(cfg *testSettings) {
		spools = t.TempDir()
		if err := unix.Mount("tmpfs", spools, "tmpfs", 0, "size=1m"); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Unmount(spools, unix.MNT_DETACH) })
		cfg.StateDir = spools
	})
	run := n.floodWhileAway(n.killKeeper, func(string) error {
		holders, _ := filepath.Glob(procFile(n.shims()[0], "fd/*"))
		for _, fd := range holders {
			if target, _ := os.Readlink(fd); strings.HasSuffix(target, ".stdout") {
				return errors.New("the shim still copies")
			}
		}
		return nil
	})
	n.must(unix.Mount("", spools, "", unix.MS_REMOUNT, "size=16m"))
	n.open()

	if exit, _ := n.finish(run); exit.Reason != "LogWriteFailed" {
		t.Errorf("got %+v", exit)
	}
	if !strings.HasPrefix(n.log(run), "ready\n1\n2\n") {
		t.Error("what was spooled before the disk was full is lost")
	}
}
