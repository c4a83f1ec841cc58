package workload

import (
	"context"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func (w *world) orphan() {
	w.must(w.controller.orphan(w.entry().Object))
	w.object = nil
	w.restart()
}

func TestOrphansRunOnAndAreAdopted(t *testing.T) {
	for kind, spec := range map[string]string{
		"Deployment": "TEMPLATE, replicas: 2", "StatefulSet": "TEMPLATE, replicas: 2, " + claimTemplate,
		"ReplicaSet": "TEMPLATE, replicas: 2", "ReplicationController": "TEMPLATE, replicas: 2", "DaemonSet": "TEMPLATE",
	} {
		t.Run(kind, func(t *testing.T) {
			w := newAPIWorld(t)
			w.apply(kind, "v1", spec)
			w.settle()
			before := w.uids()
			if w.orphan(); len(w.wanted) != len(before) {
				t.Fatalf("of %d pods, %v are declared", len(before), w.wanted)
			}
			for _, entry := range w.store.Entries(store.API) {
				if len(entry.Object.GetOwnerReferences()) > 0 {
					t.Errorf("%s still has an owner", kinds.KeyOf(entry.Object))
				}
			}
			w.apply(kind, "v1", spec)
			w.settle()
			if after := w.uids(); !slices.Equal(before, after) {
				t.Fatalf("the pods were %v, and are %v", before, after)
			}
			w.stage(func(tx *store.Tx) error { return tx.Delete(store.API, kinds.KeyOf(w.object)) })
			if w.Sync(); len(w.wanted)+len(w.store.ReplicaSets.List("")) > 0 {
				t.Errorf("%v and %v have not been adopted", w.wanted, w.store.ReplicaSets.List(""))
			}
		})
	}
}

func TestAdoptedPodsOfAnotherTemplateAreUpdatedOneAtATime(t *testing.T) {
	for _, kind := range []string{"Deployment", "StatefulSet"} {
		w := newAPIWorld(t)
		w.apply(kind, "v1", "TEMPLATE, replicas: 3")
		w.settle()
		w.orphan()
		w.apply(kind, "v2", "TEMPLATE, replicas: 3")
		w.settle(func() {
			if w.serving() < 2 {
				t.Fatalf("%d pods of the %s serve", w.serving(), kind)
			}
		})
		w.expect("v2 v2 v2")
	}
}

func TestOrphanedJobOfACronJobKeepsItsCount(t *testing.T) {
	w := newAPIWorld(t)
	w.apply("CronJob", "v1", everyMinute)
	w.wait(time.Minute)
	w.settle()
	w.finish(v1.PodSucceeded)
	w.orphan()
	w.object = w.store.Jobs.List("")[0]
	w.settle()
	if job := w.store.Jobs.List("")[0]; job.Status.Succeeded != 1 || job.Status.CompletionTime == nil || len(job.OwnerReferences) > 0 {
		t.Errorf("the Job is %v", job)
	}
	w.expectStarted(1)
}

func TestPodsOfALostWorkloadRunOnUntilItIsCreatedAgain(t *testing.T) {
	old := newAPIWorld(t)
	old.apply("Deployment", "v1", "TEMPLATE, replicas: 2")
	old.settle()

	w := newAPIWorld(t)
	w.stage(func(tx *store.Tx) error { tx.MarkLost(); return nil })
	for _, pod := range old.store.Pods.List("") {
		w.store.Pods.Put(pod)
	}
	if w.restart(); len(w.wanted) != 2 {
		t.Fatalf("the declared pods are %v", w.wanted)
	}
	w.apply("Deployment", "v1", "TEMPLATE, replicas: 2")
	w.settle()
	if w.expectStarted(0); len(w.store.Entries(store.API)) != 1 {
		t.Error("the pods have not been adopted")
	}
}

func TestOrphaningWaitsForTheFirstStep(t *testing.T) {
	w := newAPIWorld(t)
	w.apply("StatefulSet", "v1", "TEMPLATE")
	w.settle()
	w.newController()
	impatient, giveUp := context.WithCancel(t.Context())
	if giveUp(); w.requestDeletion(impatient, metav1.DeletePropagationOrphan) == nil || w.served() == nil {
		t.Fatal("the set was deleted before its pods were declared")
	}
	w.controller.start()
	w.must(w.requestDeletion(t.Context(), metav1.DeletePropagationOrphan))
	if left := w.store.Entries(store.API); len(left) != 1 || left[0].Object.GetName() != "app-0" {
		t.Errorf("the API has %v", left)
	}
}

func TestEditedOrphanIsAdoptedAsItRuns(t *testing.T) {
	w := newAPIWorld(t)
	const spec = "TEMPLATE, updateStrategy: {type: OnDelete}"
	w.apply("StatefulSet", "v1", spec)
	w.settle()
	w.orphan()
	edited := w.wanted["app-0"].DeepCopy()
	edited.Spec.Containers[0].Image = "edited"
	w.stage(func(tx *store.Tx) error { return tx.Put(store.API, edited) })
	w.apply("StatefulSet", "v1", spec)
	if pod := w.wanted["app-0"]; len(pod.OwnerReferences) != 1 || !equality.Semantic.DeepEqual(pod.Spec, edited.Spec) {
		t.Errorf("the set declares %v", pod)
	}
}
