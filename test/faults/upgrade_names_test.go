//go:build privileged

package faults

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minilet/minilet/test/internal/names"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// ownResolvConf leads to no name server, which is how the new one looks to a program that has read the file before the upgrade.
const ownResolvConf = "nameserver 127.0.0.1"

// giveHostAResolver is for a node that has not started yet.
func giveHostAResolver(t *testing.T, n *node.Node) {
	names.StartResolver(t, testhost.NodeIP, testhost.NodeIP)
	n.Flags = append(n.Flags, "--resolv-conf="+n.WriteFile("resolv.conf", "nameserver "+testhost.NodeIP))
}

// keepResolving has two pods of the release look names up until stop is called. One has written its own resolv.conf.
func keepResolving(t *testing.T, plain, own *node.Pod) (stop func()) {
	own.Exec("main", "echo "+ownResolvConf+" >/etc/resolv.conf")
	ctx, cancel := context.WithCancel(t.Context())
	var lookups sync.WaitGroup
	for pod, wanted := range map[*node.Pod][]string{plain: {"web", "any.default.svc.cluster.local", "nas.outside.test"}, own: {"web", "any.default"}} {
		pid := fmt.Sprint(pod.PID("main"))
		lookups.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				name := wanted[i%len(wanted)]
				// wget names the address before it connects, and nothing listens on that port.
				output, _ := exec.CommandContext(t.Context(), "nsenter", "-a", "-t", pid, "wget", "-O-", "http://"+name+":1").CombinedOutput()
				if !strings.Contains(string(output), "Connecting to "+name) {
					t.Errorf("%s has not found %s: %s", pod.Name, name, output)
					return
				}
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	stop = func() { cancel(); lookups.Wait() }
	t.Cleanup(stop)
	return stop
}

// expectNamesFollow is for the same two pods, after the upgrade.
func expectNamesFollow(t *testing.T, n *node.Node, plain, own *node.Pod) {
	await := func(pod *node.Pod, name, address string) {
		pod.Exec("main", fmt.Sprintf("until wget -O- http://%s:1 2>&1 | grep -qF '(%s:1)'; do sleep 0.1; done", name, address))
	}
	n.Apply("new.yaml", "{apiVersion: v1, kind: Service, metadata: {name: new}, spec: {clusterIP: 10.86.0.77, ports: [{port: 80}]}}")
	await(plain, "new", "10.86.0.77")
	applyTemplated(n, "all.yaml", strings.Replace(everyKind, "type: NodePort,", "type: NodePort, clusterIP: 10.86.0.78,", 1))
	await(plain, "any", "10.86.0.78")
	await(own, "any", "10.86.0.78")
	if got := own.Exec("main", "cat /etc/resolv.conf"); got != ownResolvConf {
		t.Errorf("a container's own resolv.conf has become %q", got)
	}
	t.Log("checked: no lookup of an adopted pod fails, and its names follow their Services, even with a resolv.conf of its own")
}
