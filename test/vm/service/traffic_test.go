//go:build vm

package service

// trafficProcess prints the ID of each process for DNS and Ingress that is in its own scope.
const trafficProcess = "pgrep --exact --cgroup /system.slice/minilet-traffic.scope minilet-traffic || true"

// expectTrafficToOutlive asserts that one process serves DNS and Ingress before and after what happens.
func (h host) expectTrafficToOutlive(what func()) {
	h.t.Helper()
	h.awaitOutput("("+trafficProcess+") | wc -l", "1")
	before := h.sh(trafficProcess)
	what()
	if after := h.sh(trafficProcess); after != before {
		h.t.Errorf("the traffic process was %q, and is %q", before, after)
	}
}
