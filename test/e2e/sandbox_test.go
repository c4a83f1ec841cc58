//go:build privileged

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestContainersOfAPodShareItsNamespacesWithNoPauseContainer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("pair", `containers: [{name: a, args: [wait]}, {name: b, args: [wait]}]`)
		address := pod.Await(node.Ready).Status.PodIP
		for namespace, shared := range map[string]bool{"net": true, "ipc": true, "uts": true, "pid": false, "mnt": false} {
			script := "readlink /proc/1/ns/" + namespace
			host, err := os.Readlink("/proc/self/ns/" + namespace)
			must(t, err)
			if a, b := pod.Exec("a", script), pod.Exec("b", script); (a == b) != shared || a == host {
				t.Errorf("a has %s, b has %s, the host has %s", a, b, host)
			}
		}
		pod.Exec("a", "echo hello >/dev/shm/note")
		if got, want := pod.Exec("b", "cat /dev/shm/note; hostname; hostname -i"), "hello\npair\n"+address; got != want {
			t.Errorf("b sees %q, not %q", got, want)
		}
		if containers := strings.Fields(n.Ctr("containers", "list", "--quiet")); len(containers) != 2 {
			t.Errorf("containerd has %q", containers)
		}
	})
}

func TestHostPortsAndHostNetworkAnswerOnTheNode(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const published = `containers: [{name: main, args: [http=80, wait], ports: [{containerPort: 80, hostPort: 8080}]}]`
		first := n.ApplyPod("first", published)
		host := n.ApplyPod("host", `{hostNetwork: true, containers: [{name: main, args: [http=8081, wait]}]}`)
		n.AwaitPage("http://"+testhost.NodeIP+":8080/?mark=asked", "")
		n.AwaitPage("http://127.0.0.1:8081/?mark=asked", "")
		first.AwaitMarks("main asked")
		host.AwaitMarks("main asked")
		if address := host.Await(node.Ready).Status.PodIP; address != testhost.NodeIP {
			t.Errorf("the host network pod has the address %s", address)
		}

		second := n.ApplyPod("second", published)
		second.AwaitEvent("NodePorts", "8080")
		first.Remove()
		second.Await(node.Ready)
		n.AwaitPage("http://"+testhost.NodeIP+":8080/?mark=asked", "")
		second.AwaitMarks("main asked")
	})
}

func TestUsersCNIConfigurationReplacesTheBridge(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		config := n.WriteFile("cni/10-own.conflist", `{"cniVersion": "0.4.0", "name": "own", "plugins": [
			{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.55.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}`)
		n.Flags = append(n.Flags, "--cni-conf-dir="+filepath.Dir(config))
		n.StartAgent()
		address := n.ApplyPod("web", `containers: [{name: main, args: [http=80, wait]}]`).Await(node.Ready).Status.PodIP
		if !strings.HasPrefix(address, "10.55.0.") {
			t.Fatalf("the pod has the address %s", address)
		}
		n.AwaitPage("http://"+address, "")
		callerIn(n, n.Pod("web")).await("/version", http.StatusOK)
	}, node.Stopped)
}
