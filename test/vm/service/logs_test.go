//go:build vm

package service

import "fmt"

// expectLogsToOutliveTheService stops the service, has the pod print a line, and starts the service again.
func (h host) expectLogsToOutliveTheService(w witness) {
	h.t.Helper()
	const keepers = "pgrep --count --exact --cgroup /system.slice/minilet-logs.scope minilet-logs || true"
	pid := w.PID("main")
	h.sh("systemctl stop minilet")
	h.awaitOutput(keepers, "1")
	h.sh(fmt.Sprintf("echo unattended >/proc/%d/fd/1", pid))
	h.awaitOutput("cut -d' ' -f2- "+h.LogDir+"/default_web_*/main/0.log", "stdout F unattended")

	// As a shutdown does, which the keeper must not delay.
	h.sh("systemctl stop minilet-logs.scope; ! journalctl -b -u minilet-logs.scope | grep -i 'timed out'")
	h.awaitOutput(keepers, "0")
	h.sh("systemctl start minilet && systemctl restart minilet")
	h.awaitOutput(keepers, "1")
}
