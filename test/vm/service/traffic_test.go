//go:build vm

package service

// trafficProcess prints the ID of each process for DNS and Ingress that is in its own scope.
const trafficProcess = "pgrep --exact --cgroup /system.slice/minilet-traffic.scope minilet-traffic || true"

// expectTrafficToOutlive asserts that one process serves DNS and Ingress before and after what happens.
func (h host) expectTrafficToOutlive(what func()) {
	h.t.Helper()
	h.awaitOutput("("+trafficProcess+") | wc -l", "1")
	before := h.sh(trafficProcess)
	h.sh(`limit=$(systemctl show --value -p MemoryMax minilet-traffic.scope) total=$(grep MemTotal /proc/meminfo | tr -dc 0-9)
		test $((limit / total)) -ge 250 -a $((limit / total)) -le 256`) // a quarter, in bytes for each KiB
	what()
	if after := h.sh(trafficProcess); after != before {
		h.t.Errorf("the traffic process was %q, and is %q", before, after)
	}
}
