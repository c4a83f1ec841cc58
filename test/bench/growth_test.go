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
	s.growingNode(newMinilet(b, fmt.Sprint("--max-pods=", s.manyPods)))
}

func BenchmarkManyFiles(b *testing.B) { newSuite(b).growingDirectory(newMinilet(b)) }

func (s *suite) growingNode(x *subject) {
	empty := x.stackMiB()
	var targets []Target
	for _, pods := range []int{s.fewPods, s.manyPods} {
		name := fmt.Sprintf("minilet (%d pods)", pods)
		perPod := func(what, unit string, total float64) {
			s.recordAgainst(measure{name: what, unit: unit}, name, total/float64(pods), targets...)
		}
		perPod("Time to start, per pod", "ms", milliseconds(x.start(barePod, pods)))
		s.settle()
		perPod("PSS above an empty node's, per pod", "MiB", x.stackMiB()-empty)
		perPod("Time to remove, per pod", "ms", milliseconds(x.clear()))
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
		node.Await(x.node, "/api/v1/configmaps", "all files to be read", func(read []*v1.ConfigMap) bool { return len(read) == others })
		name := fmt.Sprintf("minilet (%d files)", files)
		for range s.singles {
			x.start(barePod, 1)
			s.recordAgainst(measure{name: "One edit among many manifests", unit: "ms"}, name, milliseconds(x.edit()), targets...)
			x.clear()
		}
		targets = []Target{{1.5, name}}
	}
}
