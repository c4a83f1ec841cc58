//go:build privileged

package e2e

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestLoadBalancerIPAnswersItsSourceRangesUntilReset(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const address = "192.0.2.50"
		for name, own := range map[string]string{"friend": "192.0.2.8", "stranger": "192.0.2.9"} {
			shell(t, fmt.Sprintf(`ip netns add %s; ip link add %[1]s up master uplink type veth peer name eth0 netns %[1]s
				ip -n %[1]s address add %s/24 dev eth0; ip -n %[1]s link set eth0 up`, name, own))
		}
		fetchFrom := func(neighbour string, seconds int) string {
			return shell(t, fmt.Sprintf("ip netns exec %s timeout %d busybox wget -qO- http://%s || true", neighbour, seconds, address))
		}
		applyService(n, "web", `type: LoadBalancer, loadBalancerIP: `+address+`, loadBalancerSourceRanges: [192.0.2.8/32], ports: [{port: 80, targetPort: http}]`)
		pod := applyBackend(n, "one", 8080)
		awaitService(n, "given its address", func(s *v1.Service) bool {
			return len(s.Status.LoadBalancer.Ingress) == 1 && s.Status.LoadBalancer.Ingress[0].IP == address
		})
		awaitAnswerers(n, address, "one")
		if hostIP := pod.Await(node.Ready).Status.HostIP; hostIP != testhost.NodeIP {
			t.Errorf("the node's address is %s", hostIP)
		}

		n.KillAgent()
		if friend, stranger := fetchFrom("friend", 60), fetchFrom("stranger", 1); !strings.HasPrefix(friend, "one\n") || strings.Contains(stranger, "one\n") {
			t.Errorf("a client within the ranges gets %q, and another %q", friend, stranger)
		}
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if left := shell(t, "ip route show table all; nft list ruleset"); strings.Contains(left, address) {
			t.Errorf("after reset there is:\n%s", left)
		}
	})
}
