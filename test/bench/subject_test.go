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
	editedPod = `containers: [{name: main, args: [mark=edited, wait]}]`
	initPod   = barePod + "\ninitContainers: [{name: one}, {name: two}, {name: three}]"
	probedPod = `containers: [{name: main, args: [http=80, wait], readinessProbe: {httpGet: {port: 80}, periodSeconds: 1}}]`
	// crashingPod exits once, after the time that is filled in.
	crashingPod = `containers: [{name: main, command: [sh, -c,
		"[ -e /timeline/crashed ] && exec /testapp main wait; touch /timeline/crashed; exec /testapp main sleep=%v exit=1"]}]`
)

// runner is what differs between the programs that run manifests.
type runner interface {
	// placed is told of files that have just come into the manifest folder.
	placed(files []string, edited bool)
	// awaitReady returns when the runner itself knows that so many pods are up.
	awaitReady(pods int)
	// remove deletes the pods' files, and returns when the pods have gone.
	remove(pods []*node.Pod)
}

// subject times a runner. All get the same manifests, and are timed by the containers' own marks.
type subject struct {
	runner
	name              string
	agent, containerd process // zero where there is none

	t      testing.TB
	node   *node.Node
	pods   []*node.Pod
	labels map[string]string // of the pods that it starts
	serial int
}

// peerFolders gives a peer the manifest folder and the timelines of a node on which nothing runs.
func peerFolders(t testing.TB) *node.Node { return node.Start(t, node.Stopped, node.PrivateContainerd) }

// warm runs the first pod, which pays for the image and the bridge.
func (s *subject) warm() *subject {
	s.start(barePod, 1)
	s.clear()
	return s
}

// start returns the time from asking for the pods until the last has started. It waits until they are ready.
func (s *subject) start(spec string, pods int) (took time.Duration) {
	for range pods {
		s.serial++
		s.pods = append(s.pods, s.node.Pod(fmt.Sprint("pod-", s.serial)))
	}
	asked := s.place(spec, false)
	for _, pod := range s.pods {
		took = max(took, pod.AwaitMarks("main start")[0].At.Sub(asked))
	}
	s.awaitReady(pods)
	return took
}

// edit returns the time from changing the only pod until its new version has started.
func (s *subject) edit() time.Duration {
	asked := s.place(editedPod, true)
	took := s.pods[0].AwaitMarks("main start", "main start", "main edited")[1].At.Sub(asked)
	s.awaitReady(1)
	return took
}

// restart starts a pod that lives so long, and returns the time from its exit to its next start.
func (s *subject) restart(life time.Duration) time.Duration {
	s.start(fmt.Sprintf(crashingPod, life), 1)
	marks := s.pods[0].AwaitMarks("main start", "main exit", "main start")
	s.awaitReady(1)
	return marks[2].At.Sub(marks[1].At)
}

// place writes the pods' manifests aside, renames them into the folder, and returns when the renaming began.
func (s *subject) place(spec string, edited bool) time.Time {
	var staged, files []string
	for _, pod := range s.pods {
		staged = append(staged, s.node.WriteFile("staged/"+pod.File(), pod.Manifest(spec, func(p *v1.Pod) { p.Labels = s.labels })))
		files = append(files, filepath.Join(s.node.Manifests, pod.File()))
	}
	began := time.Now()
	for i := range staged {
		must(s.t, os.Rename(staged[i], files[i]))
	}
	s.placed(files, edited)
	return began
}

// clear returns the time that it takes to remove all pods.
func (s *subject) clear() time.Duration {
	began := time.Now()
	s.remove(s.pods)
	s.pods = nil
	return time.Since(began)
}

// peerRunDir lies beside the node's own, which minilet must have to itself.
func peerRunDir(n *node.Node) string { return n.RunDir + "-peer" }
