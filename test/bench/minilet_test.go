//go:build privileged

package bench

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// minilet is the real program, on a containerd that it does not own.
type minilet struct{ node *node.Node }

func newMinilet(t testing.TB, flags ...string) *subject {
	n := node.Start(t, node.Flags(flags...))
	s := &subject{runner: minilet{n}, name: "minilet", t: t, node: n, agent: process(n.AgentPID()), containerd: process(n.Containerd.PID())}
	return s.warm()
}

func (minilet) placed([]string, bool) {}

func (m minilet) awaitReady(count int) {
	node.Await(m.node, "/api/v1/pods", "all pods to be ready", func(pods []*v1.Pod) bool { return allReady(pods, count) })
}

// remove ends when the API has no pods, which is after their containers, networks, cgroups and files have gone.
func (m minilet) remove(pods []*node.Pod) {
	for _, pod := range pods {
		pod.Remove()
	}
	m.awaitReady(0)
}

func allReady(pods []*v1.Pod, count int) bool {
	return len(pods) == count && !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return !node.Ready.Holds(pod) })
}
