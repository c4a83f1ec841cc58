//go:build vm

package service

import "testing"

func TestServiceWaitsForTheDiskOfItsClaims(t *testing.T) {
	const unit = "var-lib-minilet-claims.mount"
	h := attach(t, system)
	h.configure()
	h.sh(`printf '[Mount]\nWhat=tmpfs\nType=tmpfs\nWhere=/var/lib/minilet/claims\n' >/run/systemd/system/` + unit + `
		systemctl daemon-reload`)
	t.Cleanup(func() {
		h.sh("systemctl stop " + unit + "; rm /run/systemd/system/" + unit + "; systemctl daemon-reload")
	})

	h.sh("systemctl start minilet")
	h.awaitOutput("stat -f -c %T /var/lib/minilet/claims", "tmpfs")
	h.sh("systemctl stop " + unit)
	h.awaitOutput(show("ActiveState"), "inactive")
}
