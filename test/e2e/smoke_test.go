//go:build privileged

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

func TestPodRunsFromItsManifestAndStopsWithoutIt(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", `
			initContainers:
			- {name: setup}
			containers:
			- {name: main, args: [log=2, wait]}`)
		web.Await(node.Ready)
		web.AwaitLog("main", "line 1\nline 2\n")
		web.AwaitEvent("Started", "main")

		pid := web.PID("main")
		n.KillAgent()
		n.StartAgent()
		if now := web.PID("main"); now != pid {
			t.Errorf("the agent's restart changed the container's PID from %d to %d", pid, now)
		}

		web.Remove()
		web.AwaitOrder("setup exit", "main start", "main SIGTERM", "main exit")
		web.AwaitGone()
	})
}

// Every test ends with the search for leftovers, which would pass in silence if it looked in the wrong places.
func TestSearchForLeftoversFindsARunningPod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.ApplyPod("web", waiter).Await(node.Ready)
		found := n.Leftovers()
		for _, kind := range []string{"container", "snapshot", "mount", "link", "address", "cgroup"} {
			if !slices.ContainsFunc(found, func(item string) bool { return strings.HasPrefix(item, kind+" ") }) {
				t.Errorf("no %s among %q", kind, found)
			}
		}
	})
}
