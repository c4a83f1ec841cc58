//go:build privileged

package e2e

import (
	"os/exec"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

func TestPodsStartBeforeTheHostHasTheMetricsAddress(t *testing.T) {
	const late = "192.0.2.77"
	node.Run(t, func(n *node.Node) {
		n.ApplyPod("web", `containers: [{name: main, args: [wait]}]`).Await(node.Ready)
		if output, err := exec.Command("ip", "address", "add", late+"/24", "dev", "uplink").CombinedOutput(); err != nil {
			t.Fatalf("add the address: %v: %s", err, output)
		}
		n.AwaitPage("http://"+late+":10249/healthz", "ok")
	}, node.Flags("--metrics-listen="+late+":10249"))
}
