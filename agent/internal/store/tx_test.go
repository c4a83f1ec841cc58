package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
)

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "default", Name: name, Annotations: map[string]string{FileAnnotation: name + ".yaml"}}
}

func configMap(name, value string) *v1.ConfigMap {
	return &v1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{"key": value}}
}

func deployment(replicas int32) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: named("web"), Spec: appsv1.DeploymentSpec{Replicas: &replicas}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// put returns the object as it is declared.
func put[T Object](t testing.TB, s *Store, from Source, object T) T {
	t.Helper()
	must(t, s.Update(func(tx *Tx) error { return tx.Put(from, object) }))
	entry, _ := s.Entry(kinds.KeyOf(object))
	declared, _ := entry.Object.(T)
	return declared
}

func remove(t testing.TB, s *Store, from Source, object Object) {
	t.Helper()
	must(t, s.Update(func(tx *Tx) error { return tx.Delete(from, kinds.KeyOf(object)) }))
}

func TestOnlyAnEditOfTheSpecRaisesTheGenerationAndNoneChangesTheIdentity(t *testing.T) {
	s := newStore()
	first, labelled := put(t, s, Directory, deployment(1)), deployment(1)
	labelled.Labels = map[string]string{"tier": "front"}
	for i, next := range []*appsv1.Deployment{labelled, deployment(2)} {
		if got := put(t, s, Directory, next); got.UID != first.UID || got.Generation != int64(i+1) || !got.CreationTimestamp.Equal(&first.CreationTimestamp) {
			t.Errorf("edit %d gave %+v", i, got.ObjectMeta)
		}
	}
	if remove(t, s, Directory, first); put(t, s, Directory, deployment(1)).UID == first.UID || first.UID == "" {
		t.Error("a new object has the old one's UID")
	}
}

func TestAStatusLastsThroughEditsAndWakesNoController(t *testing.T) {
	s := newStore()
	first := put(t, s, Directory, deployment(1))
	declaredAt := s.Deployments.Declared.LastChange()
	observe := func(d *appsv1.Deployment) { d.Status.ObservedGeneration = 1 }
	if s.Deployments.SetStatus(first, observe); s.Deployments.Declared.LastChange() != declaredAt {
		t.Error("the status has changed what is declared")
	}
	put(t, s, Directory, deployment(2))
	if served, _ := s.Deployments.Get("default", "web"); served.Generation != 2 || served.Status.ObservedGeneration != 1 {
		t.Errorf("after an edit: %+v", served)
	}
	remove(t, s, Directory, first)
	put(t, s, Directory, deployment(1))
	s.Deployments.SetStatus(first, observe)
	if served, _ := s.Deployments.Get("default", "web"); served.Status.ObservedGeneration != 0 {
		t.Error("a successor has got its predecessor's status")
	}
}

func TestEachObjectHasOneSource(t *testing.T) {
	derived := DerivedFrom("owner")
	for _, test := range []struct {
		owner, other Source
		want         string
	}{
		{Directory, API, "ConfigMap default/a belongs to the file a.yaml"},
		{Directory, derived, "ConfigMap default/a belongs to the file a.yaml"},
		{Agent, Directory, "ConfigMap default/a belongs to the agent"},
		{derived, DerivedFrom("other"), "ConfigMap default/a belongs to Deployment web"},
		{API, Directory, "the same object"},
		{Retained, API, "the same object"},
		{derived, Directory, "another object"},
	} {
		s, object := newStore(), configMap("a", "1")
		object.OwnerReferences = []metav1.OwnerReference{{Kind: "Deployment", Name: "web"}}
		first := put(t, s, test.owner, object)
		got := "another object"
		if err := s.Update(func(tx *Tx) error { return tx.Put(test.other, object) }); err != nil {
			got = err.Error()
		} else if s.Entries(test.other)[0].Object.GetUID() == first.UID {
			got = "the same object"
		}
		if got != test.want {
			t.Errorf("%s after %s: %s", test.other, test.owner, got)
		}
	}
}

func TestATransactionThatFailsChangesNothing(t *testing.T) {
	s, failure := newStore(), errors.New("failure")
	err := s.Update(func(tx *Tx) error { return errors.Join(tx.Put(API, configMap("a", "1")), failure) })
	if !errors.Is(err, failure) || len(s.ConfigMaps.List("")) > 0 {
		t.Errorf("got %v, and %v", err, s.ConfigMaps.List(""))
	}
}

func TestSyncDeletesOnlyItsSourcesOthersAndRetainsClaims(t *testing.T) {
	s := newStore()
	put(t, s, API, configMap("requested", "1"))
	put(t, s, Directory, configMap("old", "1"))
	claim := put(t, s, Directory, &v1.PersistentVolumeClaim{ObjectMeta: named("data")})
	_, before := s.ConfigMaps.Snapshot("")
	must(t, s.Update(func(tx *Tx) error { return tx.Sync(Directory, []Object{configMap("new", "1")}) }))

	var story []string
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	err := s.ConfigMaps.Watch(ctx, before, func(change Change[*v1.ConfigMap]) error {
		if story = append(story, fmt.Sprint(change.Type, " ", change.Object.Name)); change.Version() == s.ConfigMaps.LastChange() {
			stop()
		}
		return nil
	})
	if got := strings.Join(story, ", "); got != "DELETED old, ADDED new" {
		t.Errorf("got %s (%v)", got, err)
	}
	if kept := s.Entries(Retained); len(kept) != 1 || kept[0].Object.GetUID() != claim.UID || kept[0].Object.GetAnnotations()[FileAnnotation] != "" {
		t.Errorf("retained: %+v", kept)
	}
}

func TestDeletionWaitsForFinalizersAndThenCascades(t *testing.T) {
	s, guarded := newStore(), deployment(1)
	guarded.Finalizers = []string{"example.com/guard"}
	owner, other := put(t, s, API, guarded), put(t, s, API, configMap("other", "1"))
	ownedBy := func(name string, owners ...Object) *v1.ConfigMap {
		dependent := configMap(name, "1")
		for _, o := range owners {
			dependent.OwnerReferences = append(dependent.OwnerReferences, *metav1.NewControllerRef(o, kinds.Of(o).GroupVersionKind))
		}
		return dependent
	}
	put(t, s, API, ownedBy("grandchild", put(t, s, API, ownedBy("child", owner))))
	put(t, s, API, ownedBy("shared", owner, other))
	put(t, s, DerivedFrom(owner.UID), configMap("derived", "1"))
	expect := func(want ...string) {
		t.Helper()
		var names []string
		for _, object := range s.ConfigMaps.List("") {
			names = append(names, object.Name)
		}
		if !slices.Equal(names, want) {
			t.Errorf("got %q, want %q", names, want)
		}
	}

	remove(t, s, API, owner)
	expect("child", "derived", "grandchild", "other", "shared")
	if served, _ := s.Deployments.Get("default", "web"); served.DeletionTimestamp == nil {
		t.Error("the owner is not marked as being deleted")
	}
	if put(t, s, API, deployment(1)) != nil {
		t.Error("the owner has outlasted its finalizer")
	}
	expect("other", "shared")
}

func TestARecreatedObjectKeepsItsStateAndWhatItOwns(t *testing.T) {
	s := newStore()
	put(t, s, API, &v1.Pod{ObjectMeta: named("owner")})
	key := Key{Kind: "Pod", Namespace: "default", Name: "owner"}
	before, _ := s.Entry(key)
	claim := &v1.PersistentVolumeClaim{ObjectMeta: named("data")}
	claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "owner", UID: before.Object.GetUID()}}
	put(t, s, API, claim)
	must(t, s.Update(func(tx *Tx) error {
		defer tx.Recreate(key)
		return tx.SetState(before.Object, []byte("1"))
	}))
	after, _ := s.Entry(key)
	claim, _ = s.Claims.Get("default", "data")
	if uid := after.Object.GetUID(); uid == before.Object.GetUID() || string(after.State) != "1" || claim.DeletionTimestamp != nil || claim.OwnerReferences[0].UID != uid {
		t.Errorf("the pod is %+v, and its claim %v", after, claim)
	}
}

func TestKubeSystemKeepsItsUIDAndSharesItWithNoOtherNode(t *testing.T) {
	uidOn := func(node string) types.UID {
		namespace, _ := New(slog.New(slog.DiscardHandler), node).Namespaces.Get("", metav1.NamespaceSystem)
		return namespace.UID
	}
	if first, again, other := uidOn("box"), uidOn("box"), uidOn("other"); first != again || first == other {
		t.Errorf("got %s, then %s, and %s on another node", first, again, other)
	}
}
