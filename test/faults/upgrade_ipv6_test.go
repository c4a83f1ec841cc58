//go:build privileged

package faults

import (
	"os"
	"os/exec"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// The release gave such a node's Services IPv4 addresses, which led only to pods on the host's network.
func TestUpgradeOfANodeWithIPv6Pods(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		must(t, exec.Command("ip", "address", "add", "2001:db8::2/64", "dev", "uplink", "nodad").Run())
		n.StartProgram(os.Getenv("FAULTS_RELEASE"))
		label := func(pod *v1.Pod) { pod.Labels = map[string]string{"app": pod.Name} }
		inner := n.ApplyPod("inner", "containers: [{name: main, args: [http=80, wait]}]", label)
		outer := n.ApplyPod("outer", "{hostNetwork: true, containers: [{name: main, args: [http=8080, wait]}]}", label)
		n.Apply("outer-service.yaml", `{apiVersion: v1, kind: Service, metadata: {name: outer},
			spec: {type: NodePort, selector: {app: outer}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}}`)
		const page = "http://" + testhost.NodeIP + ":30080"
		n.AwaitPage(page, "main")
		inner.Await(node.Ready)
		kept := func() string {
			return n.Minilet("get", "pods", "-o", "jsonpath={.items[*].status.podIP} {.items[*].status.containerStatuses[0].containerID}") +
				n.Minilet("get", "service", "outer", "-o", "jsonpath= {.spec.clusterIP}")
		}
		before := kept()

		for range 2 { // with no record of the ranges, and then with one
			n.StopAgent()
			n.StartAgent()
			inner.Await(node.Ready)
			outer.Await(node.Ready)
			if after := kept(); after != before {
				t.Fatalf("before the upgrade: %s\nafter it: %s", before, after)
			}
			n.AwaitPage(page, "main")
		}
		n.Apply("inner-service.yaml", "{apiVersion: v1, kind: Service, metadata: {name: inner-web}, spec: {selector: {app: inner}, ports: [{port: 80}]}}")
		inner.Exec("main", "until timeout 1 wget -qO- http://inner-web && nc -w1 kubernetes 443 -e true; do sleep 0.1; done")
	}, node.Stopped, node.Flags("--pod-cidr=fd00:88::/64"))
}
