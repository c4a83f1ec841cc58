//go:build privileged

package logs

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/testhost"
)

// smallDisk puts the spool and the logs on a mount of their own, which fill fills up.
func smallDisk(t *testing.T) (cfg Config, fill func() (filler string)) {
	testhost.Require(t)
	dir := t.TempDir()
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"))
	t.Cleanup(func() { check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return Config{SpoolDir: dir + "/spool", LogDir: dir + "/pods"}, func() string {
		if err := os.WriteFile(dir+"/filler", make([]byte, 5<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		return dir + "/filler"
	}
}

func TestAModestWriterRidesOutAFullDisk(t *testing.T) {
	cfg, fill := smallDisk(t)
	m := open(t, cfg)
	stdout, _ := prepare(t, m, testRun)
	filler := fill()
	write(t, stdout, numbered(0, 500))
	check(t, os.Remove(filler))
	write(t, stdout, "room again\n")
	awaitLastLine(t, m, "room again\n")
	select {
	case err := <-m.Faulted(testRun):
		t.Errorf("no write has failed, but: %v", err)
	default:
	}
}

func TestASpoolThatRanOutOfRoomFaults(t *testing.T) {
	t.Run("the disk is still full", func(t *testing.T) { runOutOfRoom(t, func(*os.File, string) {}) })
	t.Run("the shim has given up, and there is room again", func(t *testing.T) {
		runOutOfRoom(t, func(spool *os.File, filler string) { check(t, errors.Join(spool.Close(), os.Remove(filler))) })
	})
}

// The keeper cannot kill the run, so it must leave the signs for the next agent.
func TestAFaultOutlastsTheKeeper(t *testing.T) {
	cfg, fill := smallDisk(t)
	cfg.LogDir = t.TempDir()
	keeper, stdout, _ := stalledCopier(t, cfg)
	filler := fill()
	lines := strings.Repeat("fifteen letters\n", 100000) // They are cut off after a newline.
	if _, err := stdout.WriteString(lines); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the shim's write: %v", err)
	}
	keeper.copySome()
	check(t, errors.Join(stdout.Close(), os.Remove(filler)))
	keeper.catchUp()
	check(t, keeper.close())

	if agent := open(t, cfg); len(agent.Faulted(testRun)) == 0 {
		t.Error("the agent would leave the container hanging")
	}
}

func runOutOfRoom(t *testing.T, beforeResuming func(spool *os.File, filler string)) {
	cfg, fill := smallDisk(t)
	m := open(t, cfg)
	stdout, _ := prepare(t, m, testRun)
	write(t, stdout, "before\n")
	awaitLastLine(t, m, "before\n")
	check(t, m.Close())
	filler := fill()
	if _, err := stdout.WriteString(numbered(0, 10000)); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the shim's write: %v", err)
	}
	beforeResuming(stdout, filler)

	m = open(t, cfg)
	await(t, "the fault", func() bool { return len(m.Faulted(testRun)) > 0 })
	if err := <-m.Faulted(testRun); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("got %v", err)
	}
	check(t, m.Finish(testRun))
	sameText(t, read(t, m, testRun, ReadOptions{LimitBytes: new(int64(7))}), "before\n")
}

func TestARunDoesNotStartWithoutRoom(t *testing.T) {
	cfg, fill := smallDisk(t)
	m := open(t, cfg)
	filler := fill()
	if _, _, err := m.Prepare(testRun); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	check(t, os.Remove(filler))
	prepare(t, m, testRun)
}
