//go:build privileged

package bench

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

func BenchmarkManyPods(b *testing.B) {
	s := newSuite(b)
	agent := newMinilet(b, fmt.Sprint("--max-pods=", s.manyPods))
	s.growingNode(agent, newFloor(b, agent.node.Containerd))
}

func BenchmarkManyFiles(b *testing.B) { newSuite(b).growingDirectory(newMinilet(b)) }

// growingNode measures the floor too, which shows how much of any growth is the kernel's and runc's.
func (s *suite) growingNode(x *subject, bare *floor) {
	started, removed := measure{name: "Time to start, per pod", unit: "ms"}, measure{name: "Time to remove, per pod", unit: "ms"}
	memory := measure{name: "PSS above an empty node's, per pod", unit: "MiB"}
	empty := x.stackMiB()
	var targets []Target
	for _, size := range []struct{ pods, rounds int }{{s.fewPods, s.crowds}, {s.manyPods, s.manyRounds}} {
		pods := float64(size.pods)
		name, floorName := fmt.Sprintf("minilet (%d pods)", size.pods), fmt.Sprintf("floor (%d pods)", size.pods)
		for round := range size.rounds {
			s.recordAgainst(started, name, milliseconds(x.start(barePod, size.pods))/pods, targets...)
			if round == 0 {
				s.settle()
				s.recordAgainst(memory, name, (x.stackMiB()-empty)/pods, targets...)
			}
			s.recordAgainst(removed, name, milliseconds(x.clear())/pods, targets...)
			s.recordAgainst(started, floorName, milliseconds(bare.start(size.pods))/pods)
			s.recordAgainst(removed, floorName, milliseconds(bare.clear())/pods)
		}
		targets = []Target{{1.3, name}}
	}
}

// growingDirectory edits a pod among ConfigMaps, so that the number of files changes and that of containers does not.
func (s *suite) growingDirectory(x *subject) {
	var targets []Target
	others := 0
	for _, files := range []int{s.fewFiles, s.manyFiles} {
		for ; others < files-1; others++ {
			x.node.Apply(fmt.Sprintf("other-%d.yaml", others), fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: other-%d}, data: {a: b}}", others))
		}
		node.Await(x.node, "/api/v1/namespaces/default/configmaps", "all files to be read", func(read []*v1.ConfigMap) bool {
			return len(read) == others+1 // with kube-root-ca.crt
		})
		name := fmt.Sprintf("minilet (%d files)", files)
		for range s.singles {
			x.start(barePod, 1)
			s.recordAgainst(measure{name: "One edit among many manifests", unit: "ms"}, name, milliseconds(x.edit()), targets...)
			x.clear()
		}
		targets = []Target{{1.5, name}}
	}
}
