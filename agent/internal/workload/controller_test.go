package workload

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/heartbeat"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestLargeWorkloadTakesOneStepForManyChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.apply("Deployment", "v1", "TEMPLATE, replicas: 500")
		go w.controller.Run(t.Context())
		synctest.Wait()
		_, start := w.store.Deployments.Snapshot("")
		for _, pod := range w.wanted {
			pod = pod.DeepCopy()
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
			w.store.Pods.Put(pod)
			time.Sleep(time.Millisecond)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var steps, ready int32
		_ = w.store.Deployments.Watch(ctx, start, func(change store.Change[*appsv1.Deployment]) error { // until the timeout
			steps, ready = steps+1, change.Object.Status.ReadyReplicas
			return nil
		})
		if steps > 10 || ready != 500 {
			t.Errorf("%d steps have shown %d ready pods", steps, ready)
		}
	})
}

func TestStepThatHangsIsNoticed(t *testing.T) {
	for delay, want := range map[time.Duration]bool{heartbeat.Timeout / 2: false, 2 * heartbeat.Timeout: true} {
		synctest.Test(t, func(t *testing.T) {
			w, hung := newWorld(t), false
			w.matches = func(*v1.PodSpec) bool {
				w.matches = func(*v1.PodSpec) bool { return true }
				time.Sleep(delay)
				hung = w.controller.Responsive() != nil
				return true
			}
			if w.apply("DaemonSet", "v1", "TEMPLATE"); hung != want {
				t.Errorf("after %v, taken for hung: %t", delay, hung)
			}
		})
	}
}

// quiesce lets a running Controller finish all that it has to do.
func (w *world) quiesce() {
	time.Sleep(time.Second)
	synctest.Wait()
	w.Sync()
}

func TestManifestHasTheFirstRightToAName(t *testing.T) {
	for kind, test := range map[string]struct{ spec, derived string }{
		"StatefulSet": {"TEMPLATE", "Pod"}, "Deployment": {"TEMPLATE", "ReplicaSet"}, "CronJob": {everyMinute, "Job"},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			w.apply(kind, "v1", test.spec)
			w.wait(time.Minute)
			go w.controller.Run(t.Context())
			w.quiesce()
			rival := w.store.Table(kinds.Named(test.derived)).Declared.List("")[0].DeepCopyObject().(store.Object)
			*kinds.MetaOf(rival) = metav1.ObjectMeta{Namespace: "default", Name: rival.GetName()}
			key := kinds.KeyOf(rival)

			w.stage(func(tx *store.Tx) error { return tx.Put(store.Directory, rival) })
			w.quiesce()
			if entry, _ := w.store.Entry(key); entry.Source != store.Directory || !w.hasEvent("FailedCreate") {
				t.Fatalf("%s is from %q, and the %s has warned: %t", key, entry.Source, kind, w.hasEvent("FailedCreate"))
			}
			w.stage(func(tx *store.Tx) error { return tx.Delete(store.Directory, key) })
			w.quiesce()
			if entry, _ := w.store.Entry(key); !entry.Source.IsDerived() {
				t.Errorf("the %s has not taken back %s", kind, key)
			}
		})
	}
}

func TestRemovedWorkloadLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.apply("Deployment", "v1", "TEMPLATE, strategy: {type: Recreate}")
		w.settle()
		w.apply("Deployment", "v2", "TEMPLATE, strategy: {type: Recreate}")
		if w.sync(); len(w.reserved.Successors) != 1 {
			t.Fatalf("the reservation is %v", w.reserved)
		}
		go w.controller.Run(t.Context())
		w.quiesce()
		w.stage(func(tx *store.Tx) error { return tx.Delete(store.Directory, kinds.KeyOf(w.object)) })
		w.store.Pods.Delete("default", w.started[0])
		if w.quiesce(); len(w.reserved.Successors)+len(w.store.ReplicaSets.List(""))+len(w.wanted)+len(w.controller.podNames) > 0 {
			t.Errorf("there are still %v, %v, %v and %v", w.reserved, w.store.ReplicaSets.List(""), w.wanted, w.controller.podNames)
		}
	})
}

func TestControllerIsCompleteOnlyAfterTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.apply("Deployment", "v1", "TEMPLATE")
		w.settle()
		w.apply("Deployment", "v1", "TEMPLATE, replicas: 0")
		w.newController()
		go w.controller.Run(t.Context())
		<-w.controller.Started()
		if w.quiesce(); !slices.Equal(w.stopped, w.started) {
			t.Errorf("of the dropped pods %v, %v have been stopped", w.started, w.stopped)
		}
		select {
		case <-w.controller.Complete():
			t.Fatal("it is complete before the store")
		default:
		}
		w.put("Job", "v1", "TEMPLATE")
		w.stage(func(tx *store.Tx) error { tx.MarkComplete(); return nil })
		if <-w.controller.Complete(); len(w.store.Pods.Declared.List("")) != 1 {
			t.Error("it is complete before the Job's pod is declared")
		}
	})
}
