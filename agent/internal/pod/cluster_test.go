package pod

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/assign"
	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/store"
)

func boundWorldOf(t *testing.T, spec string) *world {
	w := worldOf(t, spec)
	w.Source = cluster
	w.settle()
	w.story = nil
	return w
}

// edit plays a change that the API server has accepted.
func (w *world) edit(change func(*v1.Pod)) {
	pod := w.Pod.DeepCopy()
	change(pod)
	w.amend(pod, w.now)
	w.settle()
}

func deletedWithin(graceSeconds int64) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Time), &graceSeconds
	}
}

func TestBoundPodTakesItsGraceFromTheDeletionAndStaysUntilUnbound(t *testing.T) {
	w := boundWorldOf(t, `{terminationGracePeriodSeconds: 5, containers: [{name: c}]}`)
	w.obeysSignal = func(string) bool { return false }
	w.edit(deletedWithin(60))
	w.pass(10 * time.Second)
	w.crash("boot")
	w.edit(deletedWithin(60)) // as the next list shows it
	w.pass(time.Hour)
	w.expect("0s signal c", "1m0s kill c")
	w.expectPhase(v1.PodFailed)
	if w.gone {
		t.Fatal("it is forgotten before the cluster has its last status")
	}
	w.unbind(w.now)
	if w.settle(); !w.gone {
		t.Error("it stays after the cluster has dropped it")
	}
}

func TestForcedDeletionHurriesAPodThatTheClusterHasGivenUp(t *testing.T) {
	for uidSuffix, want := range map[types.UID]string{"": "2s kill c", "-namesake": "1m0s kill c"} {
		synctest.Test(t, func(t *testing.T) {
			w := boundWorldOf(t, `{terminationGracePeriodSeconds: 60, containers: [{name: c}]}`)
			w.obeysSignal = func(string) bool { return false }
			time.Sleep(time.Until(w.now)) // the worker reads the clock
			w.unbind(w.now)

			last := w.Pod.DeepCopy()
			last.UID += uidSuffix
			deletedWithin(0)(last)
			m := &Manager{}
			owner := &worker{manager: m, state: w.state, inbox: newMailbox[func()]()}
			m.workers = map[types.NamespacedName]*worker{nameOf(last): owner}
			go m.Unbind(t.Context(), last)
			<-owner.inbox.filled
			owner.readInbox()

			w.pass(time.Hour)
			w.expect("0s signal c", want)
		})
	}
}

func TestTerminatingPodIsSuppliedWhileTheClusterHasIt(t *testing.T) {
	w := boundWorldOf(t, `containers: [{name: c}]`)
	w.obeysSignal = func(string) bool { return false }
	w.edit(deletedWithin(7200))
	w.refresh()
	if w.settle(); w.mounted != w.inputs {
		t.Error("a token that is due is not renewed")
	}
	w.crash("boot")
	if w.settle(); w.mounted != w.inputs {
		t.Error("the next agent does not take up its tokens")
	}
	w.unbind(w.now)
	w.refresh()
	if w.settle(); w.mounted == w.inputs {
		t.Error("it is supplied by a cluster that has dropped it, or that the node has left")
	}
}

func TestBoundPodIsNeverMadeAnewAfterEviction(t *testing.T) {
	w := boundWorldOf(t, `containers: [{name: c}]`)
	w.evict(node.Eviction{Reason: "Evicted"}, w.now)
	w.pass(time.Hour)
	w.reboot()
	w.expect("0s signal c")
	if w.expectPhase(v1.PodFailed); w.gone {
		t.Error("it has made way for a successor")
	}
}

func TestRefusalOfABoundPodIsFinal(t *testing.T) {
	w := newWorld(t, v1.PodSpec{Containers: []v1.Container{{Name: "c"}}})
	w.Source, w.Admission = cluster, nil
	w.refuse("OutOfcpu", "no room", w.now)
	w.settle()
	w.crash("boot")
	w.admit(w.Pod.Spec, assign.Share{}, w.now)
	w.settle()
	w.expect()
	if status := w.published(nil).Status; status.Phase != v1.PodFailed || status.Reason != "OutOfcpu" {
		t.Errorf("its status is %+v", status)
	}
}

func TestBoundPodFinishesOnlyOnceItHasLeftItsPlace(t *testing.T) {
	w := boundWorldOf(t, `{restartPolicy: Never, containers: [{name: c}]}`)
	w.processes[runKey{}].end(0, w.now)
	for w.replan(); w.Sandbox != removed; w.replan() {
		w.expectPhase(v1.PodRunning)
		w.complete(w.completable()[0])
	}
	w.expectPhase(v1.PodSucceeded)
}

func TestNewImageRestartsOnlyItsContainerWhateverThePolicy(t *testing.T) {
	w := boundWorldOf(t, `{restartPolicy: Never, containers: [{name: a, image: one}, {name: b, image: one}]}`)
	for _, image := range []string{"two", "three"} {
		w.edit(func(pod *v1.Pod) { pod.Spec.Containers[1].Image = image })
		w.expect("0s signal b", "0s start b")
	}
	w.exit("b", 0)
	w.expect()
}

func TestDeadlineCanBeSetInPlace(t *testing.T) {
	w := boundWorldOf(t, `containers: [{name: c}]`)
	w.edit(func(pod *v1.Pod) { pod.Spec.ActiveDeadlineSeconds = new(int64(30)) })
	w.pass(time.Minute)
	w.expect("30s signal c")
	w.expectPhase(v1.PodFailed)
}

func TestReadinessFollowsItsGatesAcrossARestart(t *testing.T) {
	w := boundWorldOf(t, `{readinessGates: [{conditionType: open}], containers: [{name: c}]}`)
	for _, gate := range []v1.ConditionStatus{v1.ConditionFalse, v1.ConditionTrue, v1.ConditionFalse} {
		w.edit(func(pod *v1.Pod) { pod.Status.Conditions = []v1.PodCondition{{Type: "open", Status: gate}} })
		w.crash("boot")
		w.settle()
		if !slices.ContainsFunc(w.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == gate }) {
			t.Errorf("while its gate is %s, the conditions are %v", gate, w.Conditions)
		}
	}
}

func TestOnlyTheSourceDecidesWhoseAPodIs(t *testing.T) {
	if bound := asBound(new(v1.Pod)); !store.FromCluster(bound) || store.FromCluster(asDeclared(bound)) {
		t.Error("a pod's annotation does not follow its source")
	}
}
