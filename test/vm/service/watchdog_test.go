//go:build vm

package service

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// watchdogLimit replaces the unit's minute, and leaves room for a slow guest.
	watchdogLimit = 20 * time.Second
	// stepLimit is how long one step of the agent's loop for manifests may take.
	stepLimit = time.Minute
)

// startWatched starts the service under watchdogLimit.
func (h host) startWatched() {
	h.t.Helper()
	h.sh(fmt.Sprintf(`mkdir /run/systemd/system/minilet.service.d
		printf '[Service]\nWatchdogSec=%v\n' >/run/systemd/system/minilet.service.d/watchdog.conf
		systemctl daemon-reload
		systemctl start minilet`, watchdogLimit))
}

// applyHangingManifest adds a file that blocks whoever opens it, as one on a dead NFS server would.
func (h host) applyHangingManifest() (release func()) {
	h.t.Helper()
	gate, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC, unix.O_RDONLY)
	if err != nil {
		h.t.Fatal(err)
	}
	release = sync.OnceFunc(func() { _ = unix.Close(gate) })
	h.t.Cleanup(release)
	draft := h.Manifests + ".draft"
	err = errors.Join(
		os.WriteFile(draft, []byte("# nothing yet\n"), 0o600),
		unix.FanotifyMark(gate, unix.FAN_MARK_ADD, unix.FAN_OPEN_PERM, unix.AT_FDCWD, draft),
		os.Rename(draft, h.Manifests+"/hanging.yaml"),
	)
	if err != nil {
		h.t.Fatal(err)
	}
	return release
}

func TestHungLoopHasTheAgentRestartedAndDisturbsNoPod(t *testing.T) {
	h := attach(t, system)
	h.configure()
	h.startWatched()
	web, agent := h.startWitness(), h.sh(show("MainPID"))

	release := h.applyHangingManifest()
	time.Sleep(stepLimit)
	h.awaitOutput("test -e /proc/"+agent+" || echo gone", "gone")
	release()
	h.awaitOutput(show("ActiveState"), "active")
	h.sh("journalctl -b _PID=" + agent + " | grep 'manifest loop has made no progress'")
	h.sh("journalctl -b -u minilet | grep 'Killing process " + agent + " .* SIGABRT'")
	h.expectUndisturbed(web, "the watchdog")
	h.clear()
}
