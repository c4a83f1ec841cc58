package workload

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/manifest"
	"github.com/minilet/minilet/agent/internal/store"
)

// world is one workload, named "app", with a real Controller and disk, and pods and a clock that move when told to.
type world struct {
	t          *testing.T
	dir        string
	now        time.Time
	store      *store.Store
	controller *Controller
	object     store.Object

	wanted  map[string]*v1.Pod // as declared to the workers
	started []string           // each pod that has been made
	fuse    int                // if positive, the agent dies before that many more calls have reached the workers
	matches func(*v1.PodSpec) bool
}

type killed struct{}

func newWorld(t *testing.T) *world {
	w := &world{
		t: t, dir: t.TempDir(), now: time.Date(2030, 1, 1, 0, 0, 30, 0, time.UTC), store: store.New(slog.New(slog.DiscardHandler), "node"),
		matches: func(*v1.PodSpec) bool { return true },
	}
	w.restart()
	return w
}

func (w *world) burn() {
	if w.fuse--; w.fuse == 0 {
		panic(killed{})
	}
}

func (w *world) Declare(pod *v1.Pod)                { w.burn(); w.wanted[pod.Name] = pod }
func (w *world) Withdraw(name types.NamespacedName) { w.burn(); delete(w.wanted, name.Name) }
func (w *world) Matches(spec *v1.PodSpec) bool      { return w.matches(spec) }
func (w *world) Reference() v1.ObjectReference      { return v1.ObjectReference{Kind: "Node", Name: "node"} }

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// setContainerd shows on the node that containerd has begun or ceased to answer.
func (w *world) setContainerd(answers v1.ConditionStatus) {
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: answers, LastTransitionTime: metav1.NewTime(w.now)}
	w.store.Nodes.Put(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Status: v1.NodeStatus{Conditions: []v1.NodeCondition{ready}}})
}

func (w *world) restart() {
	w.setContainerd(v1.ConditionTrue)
	c, err := Recover(Config{
		StateDir: w.dir, Store: w.store, Node: w, Pods: w,
		RetryAfter: func(failures int) time.Duration { return time.Duration(failures) * 10 * time.Second },
		MakeClaim:  func(claim *v1.PersistentVolumeClaim) error { w.store.Claims.Put(claim); return nil },
	})
	w.must(err)
	w.t.Cleanup(c.due.ShutDown)
	c.now = func() time.Time { return w.now }
	w.controller, w.wanted, w.fuse = c, map[string]*v1.Pod{}, 0
	if w.object != nil {
		c.Declare(w.object.DeepCopyObject().(store.Object))
	}
	c.WithdrawUndeclared()
}

func (w *world) survive(act func()) {
	defer func() {
		if cause := recover(); cause == (killed{}) {
			w.restart()
		} else if cause != nil {
			panic(cause)
		}
	}()
	act()
}

// apply declares the workload. In spec, TEMPLATE stands for pods with an image.
func (w *world) apply(kind, image, spec string) {
	w.t.Helper()
	apiVersion, policy := "batch/v1", "Never"
	if !strings.HasSuffix(kind, "Job") {
		apiVersion, policy, spec = "apps/v1", "Always", spec+", selector: {matchLabels: {a: b}}"
	}
	if kind == "ReplicationController" {
		apiVersion, spec = "v1", strings.Replace(spec, "{matchLabels: {a: b}}", "{a: b}", 1)
	}
	template := fmt.Sprintf("template: {metadata: {labels: {a: b}}, spec: {restartPolicy: %s, containers: [{name: c, image: %s}]}}", policy, image)
	text := fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: app}\nspec: {%s}", apiVersion, kind, strings.Replace(spec, "TEMPLATE", template, 1))
	path := filepath.Join(w.dir, "app.yaml")
	w.must(os.WriteFile(path, []byte(text), 0o600))
	files, err := manifest.Check([]string{path}, manifest.Options{})
	if w.must(err); len(files[0].Errors) > 0 {
		w.t.Fatal(files[0].Errors)
	}
	w.object = files[0].Objects[0].Object
	w.survive(func() { w.controller.Declare(w.object.DeepCopyObject().(store.Object)) })
}

func (w *world) sync() {
	w.survive(func() { w.must(w.controller.entries[keyOf(w.object)].sync("")) })
}

func (w *world) wait(d time.Duration) { w.now = w.now.Add(d); w.sync() }

func (w *world) names() []string {
	names := slices.Collect(maps.Keys(w.wanted))
	for _, pod := range w.store.Pods.List("") {
		names = append(names, pod.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// nudge lets a name's worker take one step. Pods with the image "bad" never get ready.
func (w *world) nudge(name string) (moved bool) {
	pod, exists := w.store.Pods.Get("default", name)
	wanted := w.wanted[name]
	switch pod = pod.DeepCopy(); {
	case !exists && wanted == nil:
		return false
	case !exists:
		pod, w.started = wanted.DeepCopy(), append(w.started, name)
		pod.Status = v1.PodStatus{Phase: v1.PodRunning, StartTime: new(metav1.NewTime(w.now))}
	case pod.DeletionTimestamp != nil:
		w.store.Pods.Delete("default", name)
		w.controller.notice(pod)
		return true
	case wanted == nil || imageOf(wanted) != imageOf(pod):
		pod.DeletionTimestamp = new(metav1.NewTime(w.now))
	case pod.Status.Phase == v1.PodRunning && pod.Status.Conditions == nil && imageOf(pod) != "bad":
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(w.now)}}
	default:
		return false
	}
	w.store.Pods.Put(pod)
	w.controller.notice(pod)
	return true
}

// settle runs until nothing moves, and calls the checks after each step.
func (w *world) settle(checks ...func()) {
	for moved := true; moved; {
		moved = false
		w.sync()
		for _, name := range w.names() {
			moved = w.nudge(name) || moved
			w.sync()
			for _, check := range checks {
				check()
			}
		}
	}
}

// finish ends the pods that run, and lets what follows happen.
func (w *world) finish(phase v1.PodPhase) {
	for _, pod := range w.store.Pods.List("") {
		if pod = pod.DeepCopy(); pod.Status.Phase == v1.PodRunning {
			pod.Status.Phase, pod.Status.Conditions = phase, nil
			w.store.Pods.Put(pod)
		}
	}
	w.settle()
}

func (w *world) deletePod(name string) {
	pod, _ := w.store.Pods.Get("default", name)
	_, err := w.controller.Dismiss(pod)
	w.must(err)
	w.settle()
}

func imageOf(pod *v1.Pod) string { return pod.Spec.Containers[0].Image }

// serving counts the pods that are ready, and meant to stay.
func (w *world) serving() (n int) {
	for _, pod := range w.store.Pods.List("") {
		if w.wanted[pod.Name] != nil && pod.DeletionTimestamp == nil && podCondition(pod, v1.PodReady).Status == v1.ConditionTrue {
			n++
		}
	}
	return n
}

// expect compares the images of the pods: in the order of their names in a StatefulSet, and else sorted.
func (w *world) expect(images string) {
	w.t.Helper()
	var got []string
	for _, pod := range w.store.Pods.List("") {
		got = append(got, imageOf(pod))
	}
	if keyOf(w.object).Kind != "StatefulSet" {
		slices.Sort(got)
	}
	if strings.Join(got, " ") != images {
		w.t.Fatalf("the pods run %q, want %q", got, images)
	}
}

func (w *world) expectStarted(n int) {
	w.t.Helper()
	if len(w.started) != n {
		w.t.Fatalf("%d pods have been made, want %d: %v", len(w.started), n, w.started)
	}
}
