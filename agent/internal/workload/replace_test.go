package workload

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

const (
	surgingDaemon = "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"
	noSurge       = "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}"
)

type strategy struct {
	kind, spec string
	pods       int
}

// stopFirst are the strategies under which an edit stops a pod before its successor starts.
var stopFirst = map[string]strategy{
	"Recreate":               {"Deployment", "replicas: 3, strategy: {type: Recreate}", 3},
	"rolling, no surge":      {"Deployment", "replicas: 3, " + noSurge, 3},
	"DaemonSet":              {"DaemonSet", "minReadySeconds: 0", 1},
	"StatefulSet":            {"StatefulSet", "replicas: 3", 3},
	"StatefulSet, 2 at once": {"StatefulSet", "replicas: 3, updateStrategy: {rollingUpdate: {maxUnavailable: 2}}", 3},
	"Job":                    {"Job", "parallelism: 2", 2},
}

var surgeFirst = map[string]strategy{
	"rolling":           {"Deployment", "replicas: 1", 1},
	"rolling, 3 pods":   {"Deployment", "replicas: 3", 3},
	"rolling, 2 surge":  {"Deployment", "replicas: 3, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}", 3},
	"rolling, 4 pods":   {"Deployment", "replicas: 4", 4},
	"surging DaemonSet": {"DaemonSet", surgingDaemon, 1},
}

// each runs a story for each strategy, in a world where the pods of v1 run.
func each(t *testing.T, story func(w *world, s strategy), tables ...map[string]strategy) {
	for _, table := range tables {
		for name, s := range table {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t)
				s.apply(w, "v1")
				w.settle()
				story(w, s)
			})
		}
	}
}

func (s strategy) apply(w *world, image string) { w.apply(s.kind, image, "TEMPLATE, "+s.spec) }
func (s strategy) all(image string) string {
	return strings.TrimSpace(strings.Repeat(image+" ", s.pods))
}

func toleratesAll(spec *v1.PodSpec) bool {
	return slices.ContainsFunc(spec.Tolerations, func(t v1.Toleration) bool { return t.Key == "" })
}

func TestSuccessorsKeepTheirPlacesOnAClosedNodeThroughRestarts(t *testing.T) {
	each(t, func(w *world, s strategy) {
		w.cordoned, w.matches = true, toleratesAll
		s.apply(w, "v2")
		w.settle(w.restart)
		if w.expect(s.all("v2")); len(w.reserved.Successors)+len(w.reserved.Surge) > 0 {
			w.t.Errorf("places are still reserved: %v", w.reserved)
		}
	}, stopFirst, surgeFirst)
}

func TestPlacesAreHeldFromTheStopToTheStart(t *testing.T) {
	each(t, func(w *world, s strategy) {
		s.apply(w, "v2")
		w.settle(func() {
			staying := slices.DeleteFunc(w.store.Pods.List(""), func(pod *v1.Pod) bool { return w.wanted[pod.Name] == nil })
			if len(staying)+len(w.reserved.Successors) != s.pods {
				w.t.Fatalf("%d pods stay and %d places are held, of %d", len(staying), len(w.reserved.Successors), s.pods)
			}
		})
	}, stopFirst)
}

func TestOnlyAnEditKeepsAPlace(t *testing.T) {
	for kind, spec := range map[string]string{
		"StatefulSet": "updateStrategy: {type: OnDelete}", "DaemonSet": "updateStrategy: {type: OnDelete}", "ReplicaSet": "replicas: 1", "ReplicationController": "replicas: 1",
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			w.apply(kind, "v1", "TEMPLATE, "+spec)
			w.settle()
			w.cordoned = true
			w.apply(kind, "v2", "TEMPLATE, "+spec)
			for _, want := range []string{"v2", "v2?"} {
				w.deletePod(w.names()[0])
				w.expect(want)
			}
		})
	}
	w := newWorld(t)
	w.apply("Deployment", "v1", "TEMPLATE, strategy: {type: Recreate}")
	w.settle()
	w.cordoned = true
	w.apply("Deployment", "v2", "TEMPLATE, replicas: 2, strategy: {type: Recreate}")
	w.settle()
	w.expect("v2 v2?")
}

func TestDrainTakesAwayThePlaceOfAStoppingPod(t *testing.T) {
	w := newWorld(t)
	w.apply("StatefulSet", "v1", "TEMPLATE")
	w.settle()
	w.apply("StatefulSet", "v2", "TEMPLATE")
	w.sync()
	pod := w.store.Pods.List("")[0].DeepCopy()
	pod.Status.Conditions, w.cordoned = []v1.PodCondition{{Type: v1.DisruptionTarget, Status: v1.ConditionTrue}}, true
	w.store.Pods.Put(pod)
	w.settle()
	w.expect("v2?")
}

func TestEditWaitsUntilItsPodsCanStart(t *testing.T) {
	each(t, func(w *world, s strategy) {
		w.obstacle = "no such image"
		s.apply(w, "v2")
		w.settle()
		w.restart()
		w.settle()
		w.expect(s.all("v1"))
		if s.apply(w, "v1"); w.answer != nil {
			w.t.Error("an edit that was undone is still proposed")
		}
		w.expectStarted(s.pods)
		s.apply(w, "v2")
		w.settle()
		w.obstacle = ""
		w.settle()
		w.expect(s.all("v2"))
	}, stopFirst)
}

func TestDeletingItsPodsForcesAPostponedEdit(t *testing.T) {
	each(t, func(w *world, s strategy) {
		w.obstacle, w.slots = "no such image", s.pods
		s.apply(w, "v2")
		w.settle()
		for _, pod := range w.store.Pods.List("") {
			if now, ok := w.store.Pods.Get("default", pod.Name); ok && imageOf(now) == "v1" {
				w.deletePod(pod.Name)
			}
		}
		w.expect(s.all("v2"))
	}, stopFirst, surgeFirst)
}

func TestSurgeThatCanNeverBePlacedReplacesOnePodAtATime(t *testing.T) {
	each(t, func(w *world, s strategy) {
		oneAtATime := func() {
			if w.serving() < s.pods-1 {
				w.t.Fatalf("only %d of %d pods serve", w.serving(), s.pods)
			}
		}
		w.slots, w.obstacle = s.pods, "it would not fit"
		s.apply(w, "v2")
		if w.settle(); w.serving() != s.pods {
			w.t.Fatal("a pod has stopped for one that would not fit")
		}
		if s.kind == "Deployment" {
			w.expectProgress(reasonSurgeBlocked)
		}
		w.obstacle = ""
		for _, image := range []string{"v2", "bad", "v2"} {
			s.apply(w, image)
			w.settle(oneAtATime)
		}
		w.expect(s.all("v2"))
	}, surgeFirst)
}

func TestRolloutOfMoreReplicasThanFitGivesTheirRoomToTheNewVersion(t *testing.T) {
	for _, spec := range []string{"replicas: 2", "replicas: 4", "replicas: 2, strategy: {type: Recreate}"} {
		w := newWorld(t)
		w.slots = 1
		for _, image := range []string{"v1", "v2"} {
			w.apply("Deployment", image, "TEMPLATE, "+spec)
			w.settle()
		}
		if !slices.ContainsFunc(w.store.Pods.List(""), func(pod *v1.Pod) bool { return imageOf(pod) == "v2" && pod.Status.Phase == v1.PodRunning }) {
			t.Errorf("with %s, the new version does not run", spec)
		}
	}
}
