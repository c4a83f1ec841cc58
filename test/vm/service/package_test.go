//go:build vm

package service

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/vm/guest"
)

func TestPackageStartsTheServiceUpgradesAndLeavesTheUsersFiles(t *testing.T) {
	guest.Require(t)
	const install, mainPID = "dpkg --install " + guest.Package, "systemctl show --value -p MainPID minilet"
	t.Cleanup(func() { shell(t, install+"; systemctl disable --now minilet") })

	shell(t, "dpkg --purge minilet; "+install+"; systemctl is-enabled minilet; systemctl is-active minilet")
	t.Log(shell(t, "minilet doctor"))
	before := shell(t, mainPID)

	shell(t, "echo '# mine' >>/etc/minilet/minilet.yaml; "+install+"; systemctl is-active minilet; grep -x '# mine' /etc/minilet/minilet.yaml")
	if shell(t, mainPID) == before {
		t.Error("the upgrade did not restart the agent")
	}

	if output := shell(t, "echo '# mine' >/etc/minilet/manifests/mine.yaml; dpkg --purge minilet"); !strings.Contains(output, "node reset") {
		t.Errorf("the removal did not reset the node:\n%s", output)
	}
	if got := shell(t, mainPID); got != "0" {
		t.Errorf("the agent runs on as process %s", got)
	}
	shell(t, "test ! -e /usr/bin/minilet; rm /etc/minilet/manifests/mine.yaml")
}

func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}
