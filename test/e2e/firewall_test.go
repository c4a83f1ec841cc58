//go:build privileged

package e2e

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const (
	addNeighbour = `ip netns add outside
		ip link add outside up master uplink type veth peer name eth0 netns outside
		ip -n outside address add 192.0.2.9/24 dev eth0
		ip -n outside link set eth0 up
		ip -n outside route add default via ` + testhost.NodeIP
	reloadFirewall = `nft flush ruleset; iptables -P FORWARD DROP; iptables -P INPUT DROP
		iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT`
)

// fetch asks for a page, with nsenter's option for where to ask from.
func fetch(t *testing.T, from, address string) error {
	output, err := exec.CommandContext(t.Context(), "nsenter", from, "timeout", "1", "busybox", "wget", "-qO-", "http://"+address).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s, with %s: %w: %s", address, from, err, output)
	}
	return nil
}

func TestOnlyPublishedPortsAnswerWithAndWithoutAFirewall(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shell(t, addNeighbour+"; echo 0 >/proc/sys/net/ipv4/ip_forward")
		one := applyBackend(n, "one", 8080, func(pod *v1.Pod) { pod.Spec.Containers[0].Ports[0].HostPort = 8000 })
		applyBackend(n, "host", 9090, func(pod *v1.Pod) {
			pod.Spec.HostNetwork, pod.Spec.Containers[0].Ports[0].Name, pod.Spec.Containers[0].ReadinessProbe = true, "host", nil
		})
		web := applyService(n, "web", `type: LoadBalancer, ports: [{name: a, port: 80, targetPort: http, nodePort: 30080}, {name: b, port: 9090, targetPort: host, nodePort: 30090}]`)
		named := applyService(n, "named", `clusterIP: 10.96.0.7, ports: [{name: a, port: 80, targetPort: http}, {name: b, port: 9090, targetPort: host}]`).Spec.ClusterIP
		podIP, clusterIP := one.Await(node.Ready).Status.PodIP, web.Spec.ClusterIP
		outside, pod := "--net=/run/netns/outside", fmt.Sprintf("--net=/proc/%d/ns/net", one.PID("one"))
		check := func() {
			for _, port := range []string{":8000", ":80", ":30080", ":9090", ":30090"} {
				for _, from := range []string{outside, pod} {
					n.Eventually(func() error { return fetch(t, from, testhost.NodeIP+port) })
				}
			}
			for _, address := range []string{podIP + ":8080", clusterIP, clusterIP + ":9090", named, named + ":9090"} {
				n.Eventually(func() error { return fetch(t, pod, address) })
				if fetch(t, outside, address) == nil {
					t.Errorf("a neighbour reaches %s", address)
				}
			}
		}
		check()
		shell(t, reloadFirewall)
		check()

		doctorSays := func(want string) {
			t.Helper()
			report := n.Try("", append([]string{"doctor"}, n.AgentFlags()...)...).Stdout
			if got := regexp.MustCompile(`(?m)^.* firewall .*$`).FindString(report); !strings.HasPrefix(got, want) {
				t.Errorf("doctor says %q; want %s", got, want)
			}
		}
		doctorSays("ok ")
		n.StopAgent()
		shell(t, "nft 'add table inet own; add chain inet own through { type filter hook forward priority 0; policy drop; }'")
		doctorSays("FAULT ")
		n.StartAgent()
		n.Eventually(func() error { return fetch(t, outside, testhost.NodeIP) })
		doctorSays("ok ")

		n.StopAgent()
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		if left := shell(t, "nft list ruleset 2>&1; grep -H . /proc/sys/net/ipv4/ip_forward"); strings.Contains(left, "minilet") || !strings.Contains(left, "ip_forward:0") {
			t.Errorf("after reset there is:\n%s", left)
		}
		doctorSays("ok ")
	})
}
