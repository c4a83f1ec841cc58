//go:build privileged

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

const (
	barePod   = `containers: [{name: main, args: [wait]}]`
	initPod   = barePod + "\ninitContainers: [{name: one}, {name: two}, {name: three}]"
	probedPod = `containers: [{name: main, args: [http=80, wait], readinessProbe: {httpGet: {port: 80}, periodSeconds: 1}}]`
)

// minilet is the real program with its default settings, timed by its containers' own first marks.
type minilet struct {
	t      testing.TB
	node   *node.Node
	pods   []*node.Pod
	serial int
}

func newMinilet(t testing.TB) *minilet { return &minilet{t: t, node: node.Start(t)} }

func (*minilet) String() string { return "minilet" }

func (m *minilet) start(pods int) time.Duration { return m.startWith(barePod, pods) }

func (m *minilet) startWith(spec string, pods int) time.Duration {
	var staged []string
	for range pods {
		m.serial++
		pod := m.node.Pod(fmt.Sprint("pod-", m.serial))
		m.pods = append(m.pods, pod)
		staged = append(staged, m.node.WriteFile("staged/"+pod.File(), pod.Manifest(spec)))
	}
	start := time.Now()
	for _, file := range staged {
		must(m.t, os.Rename(file, filepath.Join(m.node.Manifests, filepath.Base(file))))
	}
	var last time.Duration
	for _, pod := range m.pods {
		last = max(last, pod.AwaitMarks("main start")[0].At.Sub(start))
	}
	return last
}

func (m *minilet) awaitReady() {
	for _, pod := range m.pods {
		pod.Await(node.Ready)
	}
}

func (m *minilet) clear() time.Duration {
	m.awaitReady()
	start := time.Now()
	for _, pod := range m.pods {
		pod.Remove()
	}
	node.Await(m.node, "/api/v1/pods", "all pods to go", func(pods []*v1.Pod) bool { return len(pods) == 0 })
	took := time.Since(start)
	m.node.Clear()
	m.pods = nil
	return took
}
