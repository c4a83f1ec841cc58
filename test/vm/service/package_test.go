//go:build vm

package service

import (
	"strings"
	"testing"

	"github.com/minilet/minilet/test/vm/guest"
)

// The guest has no make, so this runs the recipes of `make install` and `make uninstall`.
const (
	makeInstall   = "cd " + guest.Source + "; systemd/install.sh install '' /usr/local bin/minilet"
	makeUninstall = "cd " + guest.Source + "; systemd/install.sh uninstall '' /usr/local"
)

func TestInstallStartsTheServiceAndRemovalLeavesOnlyTheUsersData(t *testing.T) {
	h := attach(t, system)
	t.Cleanup(func() { h.sh("rm -f " + h.Manifests + "/*; test -e /usr/bin/minilet || " + installPackage) })
	const running = "; systemctl is-enabled minilet; systemctl is-active minilet"
	h.sh("install -D -t " + guest.Source + "/bin /usr/bin/minilet; dpkg --purge minilet; " + installPackage + running)
	if report := h.sh("minilet doctor"); strings.Contains(report, "warn") {
		t.Errorf("the doctor finds fault with a fresh install:\n%s", report)
	}
	h.configure()
	h.applyKeeper()
	h.keeperStarts(1)

	h.sh("dpkg --purge minilet; test ! -e /usr/bin/minilet")
	h.expectRemoved(1)

	h.sh(makeInstall + running)
	h.keeperStarts(2)
	agent := h.sh(show("MainPID"))
	h.sh(makeInstall + running)
	if h.sh(show("MainPID")) == agent {
		t.Error("installing again did not restart the agent")
	}
	h.sh("/usr/local/bin/minilet exec keeper -- true")
	h.keeperStarts(2)

	h.sh(makeUninstall)
	h.expectRemoved(2)
	if left := h.sh("find /usr/local /etc/systemd -name '*minilet*'"); left != "" {
		t.Errorf("uninstalling has left:\n%s", left)
	}
}

func (h host) expectRemoved(times int) {
	h.t.Helper()
	if got := h.Pod("keeper").Timeline().Count("main exit"); got != times {
		h.t.Errorf("the pod has stopped gracefully %d times, want %d", got, times)
	}
	if left := h.Leftovers(); len(left) > 0 {
		h.t.Errorf("the removal has left %q", left)
	}
	if units := h.sh("systemctl list-units --plain --no-legend 'minilet*'"); units != "" {
		h.t.Errorf("the removal has left:\n%s", units)
	}
}
