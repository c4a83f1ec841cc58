//go:build cluster

package cluster

import (
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestDisruptionBudgetHoldsUpDrainsAndNothingElse(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		const counts = "wait pdb/web --timeout=1m --for=jsonpath={.status.currentHealthy}="
		u.kubectl("create deployment web --replicas=2 --image=" + testhost.Image + " -- /testapp web wait")
		u.kubectl("create pdb web --selector=app=web --max-unavailable=1")
		u.kubectl(counts + "2")
		u.both("get pdb", `^web +N/A +1 +1 `)

		// The two evictions come together, and only one may pass.
		const reason = "would violate the pod's disruption budget"
		u.refused("drain "+node.Name+" --timeout=3s", reason)
		u.kubectl(counts + "1")
		u.kubectl("get pdb web -o jsonpath={.status.disruptionsAllowed},{.status.expectedPods},{.status.conditions[0].reason}", "^0,2,InsufficientPods$")
		u.fails(u.Command(t.Context(), "drain", "--timeout=3s"), "budget web needs 1 healthy pods and has 1 currently; --disable-eviction")
		u.kubectl("get pods --field-selector=status.phase=Running -o name", `\Apod/web-\S+\n\z`)

		drain := u.Command(t.Context(), "drain", "--timeout=1m")
		u.must(drain.Start())
		u.kubectl(`patch pdb web --type=merge -p {"spec":{"maxUnavailable":"100%"}}`)
		u.must(drain.Wait())
		u.kubectl(counts + "0")

		u.kubectl(`patch pdb web --type=merge -p {"spec":{"maxUnavailable":0}}`)
		u.kubectl("uncordon " + node.Name)
		u.kubectl(counts + "2")
		u.kubectl("run alone --image=" + testhost.Image + " -- /testapp alone wait")
		u.kubectl("wait pod/alone --for=condition=Ready --timeout=1m")
		u.minilet("drain --disable-eviction")
		u.kubectl(counts + "0")
		u.kubectl("uncordon " + node.Name)
		u.awaitKubectl("get pod alone", "Running")
		u.kubectl("delete pod alone")

		u.StopAgent()
		u.Flags = append(u.Flags, "--stop-pods-on-exit") // as at a host's shutdown
		u.StartAgent()
		u.kubectl(counts + "2")
		if u.StopAgent(); u.Ctr("tasks", "list", "--quiet") != "" {
			t.Errorf("the shutdown has left tasks:\n%s", u.Ctr("tasks", "list"))
		}
		u.StartAgent()
		u.kubectl(counts + "2")

		// The node's own evictions, for a taint as for pressure, do not ask.
		u.kubectl("taint node " + node.Name + " repair:NoExecute")
		u.kubectl(counts + "0")
		u.kubectl("delete deployment web")
	})
}
