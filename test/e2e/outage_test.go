//go:build privileged

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/internal/outage"
)

func TestNoLookupOrRequestFailsAcrossARolloutAKillAndAnUpgrade(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for _, outcome := range outage.Run(t, n, outage.Load{Clients: 1, Pause: 20 * time.Millisecond, Calls: 20}) {
			for what, tally := range map[string]outage.Tally{"lookups": outcome.Lookups, "requests": outcome.Requests} {
				if tally.Failed > 0 {
					t.Errorf("across %s, %d of %d %s failed:\n%s", outcome.Step, tally.Failed, tally.Calls, what, strings.Join(tally.Examples, "\n"))
				}
			}
		}
	}, node.Stopped)
}
