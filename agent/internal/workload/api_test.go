package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

const claimTemplate = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]"

// newAPIWorld is a world whose workload comes by request.
func newAPIWorld(t *testing.T) *world {
	w := newWorld(t)
	w.source = store.API
	return w
}

func (w *world) served() store.Object {
	object, _ := w.store.Table(kinds.Of(w.object)).Get("default", "app")
	return object
}

func (w *world) uids() (uids []types.UID) {
	for _, pod := range w.store.Pods.List("") {
		uids = append(uids, pod.UID)
	}
	return uids
}

func (w *world) orphan() {
	w.must(w.controller.orphan(w.entry().Object))
	w.object = nil
	w.restart()
}

func (w *world) rolloutRestart(at string) {
	w.t.Helper()
	edited := w.served().DeepCopyObject().(store.Object)
	templateOf(edited).Annotations = with(templateOf(edited).Annotations, restartAnnotation, at)
	if !isRestart(w.served(), edited) {
		w.t.Fatal("a restart is taken for another edit")
	}
	w.must(w.controller.restart(edited, at))
	w.settle()
}

func TestEveryKindWithPodsHasAState(t *testing.T) {
	for _, kind := range kinds.All() {
		if has := newWorkload(kind.New()) != nil; has != kind.IsWorkload() {
			t.Errorf("%s has a state: %t", kind.Kind, has)
		}
	}
}

func TestRestartOfAFilesWorkloadRollsOutOnce(t *testing.T) {
	for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			w.apply(kind, "v1", "TEMPLATE")
			w.settle()
			w.rolloutRestart("2030-01-01T00:00:00Z")
			w.expectStarted(2)

			w.restart()
			w.apply(kind, "v1", "TEMPLATE, revisionHistoryLimit: 5")
			w.settle()
			w.loseState()
			w.restart()
			w.settle()
			w.expectStarted(2)
			if at := templateOf(w.served()).Annotations[restartAnnotation]; at != "2030-01-01T00:00:00Z" {
				t.Errorf("it is served as restarted at %q", at)
			}

			w.apply(kind, "v2", "TEMPLATE")
			w.settle()
			w.expect("v2")
			w.expectStarted(3)

			edited := w.served().DeepCopyObject().(store.Object)
			if templateOf(edited).Spec.Containers[0].Image = "v3"; isRestart(w.served(), edited) {
				t.Error("a new image passes for a restart")
			}
		})
	}
}

func TestControllerRevisionBringsItsTemplateBack(t *testing.T) {
	for kind, spec := range map[string]string{"StatefulSet": "TEMPLATE, serviceName: db, " + claimTemplate, "DaemonSet": "TEMPLATE"} {
		w := newAPIWorld(t)
		var first v1.PodTemplateSpec
		for _, image := range []string{"v0", "v1", "v2"} {
			if w.apply(kind, image, spec+", revisionHistoryLimit: 1"); image == "v1" {
				first = *templateOf(w.object)
			}
			w.settle()
		}
		w.restart()
		history := w.store.Table(kinds.For[*appsv1.ControllerRevision]()).List("")
		i := slices.IndexFunc(history, func(r store.Object) bool { return r.(*appsv1.ControllerRevision).Revision == 2 })
		if len(history) != 2 || i < 0 || !metav1.IsControlledBy(history[i], w.served()) || history[i].GetLabels()["a"] != "b" {
			t.Fatalf("the history of a %s is %v", kind, history)
		}
		current, err := json.Marshal(w.object)
		w.must(err)
		patched, err := strategicpatch.StrategicMergePatch(current, history[i].(*appsv1.ControllerRevision).Data.Raw, w.object)
		w.must(err)
		undone := kinds.Named(kind).New()
		if w.must(json.Unmarshal(patched, undone)); !equality.Semantic.DeepEqual(*templateOf(undone), first) {
			t.Errorf("an undo gives a %s the template %v, want %v", kind, templateOf(undone), first)
		}
	}
}

func TestDeletedReplicaSetLeavesTheHistoryOrIsMadeAnew(t *testing.T) {
	w := newAPIWorld(t)
	for _, image := range []string{"v1", "v2"} {
		w.apply("Deployment", image, "TEMPLATE")
		w.settle()
	}
	before := w.store.ReplicaSets.List("")
	for _, set := range before {
		w.must(w.controller.deleteRevision(set))
	}
	w.restart()
	w.settle()
	w.expect("v2")
	w.expectStarted(3)
	if after := w.store.ReplicaSets.List(""); len(after) != 1 || after[0].UID == before[0].UID || after[0].UID == before[1].UID {
		t.Errorf("the ReplicaSets are %v", after)
	}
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

func TestLabelStaysOnAWorkloadsPodAndCanReleaseIt(t *testing.T) {
	w := newWorld(t)
	w.apply("Deployment", "v1", "TEMPLATE")
	w.settle()
	name := w.started[0]
	label := func(key, value string) {
		served, _ := w.store.Pods.Get("default", name)
		edited := served.DeepCopy()
		edited.Labels[key] = value
		w.must(w.controller.relabel(served, edited))
		if now, _ := w.store.Pods.Get("default", name); now.Labels[key] != value || now.UID != served.UID {
			t.Fatalf("the pod is served as %v", now.ObjectMeta)
		}
		w.restart()
		w.settle()
	}
	label("debug", "yes")
	if w.expectStarted(1); w.wanted[name].Labels["debug"] != "yes" {
		t.Errorf("after a restart the labels are %v", w.wanted[name].Labels)
	}
	label("a", "other")
	if w.expect("v1 v1"); len(w.store.Entries(store.API)) != 1 {
		t.Error("the pod has not been released")
	}
}

func TestJobOfTheAPIGoesOnAfterAnEditAndIsDeletedByItsTTL(t *testing.T) {
	w := newAPIWorld(t)
	w.apply("Job", "v1", "TEMPLATE, backoffLimit: 0")
	w.settle()
	w.finish(v1.PodFailed)
	w.apply("Job", "v1", "TEMPLATE, backoffLimit: 0, ttlSecondsAfterFinished: 60")
	w.settle()
	w.expectJob("0 active, 0 succeeded, 1 failed: BackoffLimitExceeded")
	w.now = w.now.Add(time.Minute)
	if w.controller.reconcileAll(); w.served() != nil {
		t.Error("the Job has outlived its time")
	}
}

func TestIndexedJobOfTheAPIShrinks(t *testing.T) {
	w := newAPIWorld(t)
	w.apply("Job", "v1", "TEMPLATE, completionMode: Indexed, completions: 3, parallelism: 3")
	w.settle()
	w.apply("Job", "v1", "TEMPLATE, completionMode: Indexed, completions: 2, parallelism: 2")
	w.settle()
	w.finish(v1.PodSucceeded)
	if w.expectStarted(3); w.served().(*batchv1.Job).Status.CompletedIndexes != "0,1" {
		t.Errorf("the status is %v", w.served().(*batchv1.Job).Status)
	}
}

func TestFileTakesOverAWorkloadWithNoRestart(t *testing.T) {
	for _, kind := range []string{"Deployment", "StatefulSet", "Job"} {
		w := newAPIWorld(t)
		w.apply(kind, "v1", "TEMPLATE")
		w.settle()
		if kind == "Job" {
			w.finish(v1.PodSucceeded)
		}
		w.source = store.Directory
		w.apply(kind, "v1", "TEMPLATE")
		w.settle()
		w.expectStarted(1)
	}
}

func TestClaimsFollowTheRetentionPolicyOnlyByRequest(t *testing.T) {
	for _, test := range []struct {
		made, deleted      store.Source
		policy             string
		afterScale, atLast []string
	}{
		{store.API, store.API, "whenScaled: Delete", []string{"data-app-1"}, []string{"data-app-1"}},
		{store.API, store.API, "whenDeleted: Delete", nil, []string{"data-app-0", "data-app-1"}},
		{store.API, store.API, "", nil, nil},
		{store.API, store.Directory, "whenDeleted: Delete", nil, nil},
		{store.Directory, store.Directory, "whenScaled: Delete, whenDeleted: Delete", nil, nil},
	} {
		w := newWorld(t)
		expectDeleted := func(want []string) {
			t.Helper()
			var got []string
			for _, name := range []string{"data-app-0", "data-app-1"} {
				if claim, ok := w.store.Claims.Get("default", name); !ok || claim.DeletionTimestamp != nil {
					got = append(got, name)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("%+v: the claims %v are deleted, want %v", test, got, want)
			}
		}
		spec := "TEMPLATE, persistentVolumeClaimRetentionPolicy: {" + test.policy + "}, " + claimTemplate
		w.source = test.made
		for _, replicas := range []string{"2", "1"} {
			w.apply("StatefulSet", "v1", spec+", replicas: "+replicas)
			w.settle()
		}
		expectDeleted(test.afterScale)
		w.source = test.deleted
		w.put("StatefulSet", "v1", spec) // with no step in between
		w.stage(func(tx *store.Tx) error { return tx.Delete(test.deleted, kinds.KeyOf(w.object)) })
		expectDeleted(test.atLast)
	}
}

func TestDeletionHeedsARetentionPolicyThatNoStepHasSeen(t *testing.T) {
	w := newAPIWorld(t)
	w.apply("StatefulSet", "v1", "TEMPLATE, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, "+claimTemplate)
	w.settle()
	w.controller.start()
	w.put("StatefulSet", "v1", "TEMPLATE, "+claimTemplate)
	w.must(w.requestDeletion(t.Context(), metav1.DeletePropagationBackground))
	if claim, ok := w.store.Claims.Get("default", "data-app-0"); !ok || claim.DeletionTimestamp != nil {
		t.Errorf("the claim is %v", claim)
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

func (w *world) requestDeletion(ctx context.Context, policy metav1.DeletionPropagation) error {
	requests := request.New(request.Config{Store: w.store, Overrides: w.controller.Overrides()})
	_, err := requests.Delete(ctx, kinds.KeyOf(w.object), &metav1.DeleteOptions{PropagationPolicy: &policy})
	return err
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

func TestAnnotationReleasesNoPodThatANewSelectorMisses(t *testing.T) {
	w := newWorld(t)
	w.apply("ReplicaSet", "v1", "TEMPLATE")
	w.settle()
	set := w.object.DeepCopyObject().(*appsv1.ReplicaSet)
	set.Spec.Selector.MatchLabels["new"], set.Spec.Template.Labels["new"] = "yes", "yes"
	w.stage(func(tx *store.Tx) error { return tx.Put(store.Directory, set) })
	w.sync()
	served, _ := w.store.Pods.Get("default", w.started[0])
	edited := served.DeepCopy()
	edited.Annotations["note"] = "x"
	if w.must(w.controller.relabel(served, edited)); len(w.store.Entries(store.API)) > 0 {
		t.Error("the pod has been released")
	}
}

func TestNoEditOfAWorkloadsPodChangesWhoseItIsOrItsProfile(t *testing.T) {
	for _, key := range []string{store.SourceAnnotation, ownerAnnotation, v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix + "app"} {
		if checkRelabelling(&v1.Pod{}, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: "x"}}}) == nil {
			t.Errorf("%s can be set", key)
		}
	}
}

func TestALabelThatCameAndWentLeavesNothingToSave(t *testing.T) {
	var m member
	plain, labelled := &v1.Pod{}, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"debug": "yes"}}}
	m.relabel(revision{}, plain, labelled)
	if m.relabel(revision{}, labelled, plain); m.Edit != nil {
		t.Errorf("it keeps %+v", m.Edit)
	}
}

func TestRequestedWorkloadsStopAtTheNodesLimitOfPods(t *testing.T) {
	w := newAPIWorld(t)
	var others []store.Object
	for i := range maxDeclaredPods - 2 {
		others = append(others, &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: fmt.Sprint("pod-", i)}})
	}
	w.stage(func(tx *store.Tx) error { return tx.Sync(store.Directory, others) })
	w.put("ReplicaSet", "v1", "TEMPLATE, replicas: 3")
	expect := func(pods int) {
		t.Helper()
		w.controller.reconcileAll()
		if got := len(w.store.Pods.Declared.List("default")); got != pods {
			t.Errorf("%d pods are declared, want %d", got, pods)
		}
	}
	expect(2)
	expect(2)
	if !slices.ContainsFunc(w.store.Events.List(""), func(e *v1.Event) bool { return strings.Contains(e.Message, "5000 pods") && e.Count == 1 }) {
		t.Errorf("the events are %v", w.store.Events.List(""))
	}
	w.stage(func(tx *store.Tx) error { return tx.Sync(store.Directory, others[1:]) })
	expect(3)
}
