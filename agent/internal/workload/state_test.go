package workload

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// newWorldOnDisk also returns a function that makes the store's disk fail, until the function that it returns is called.
func newWorldOnDisk(t *testing.T) (w *world, breakDisk func() (mend func())) {
	stateDir := t.TempDir()
	s, err := store.Open(store.Config{StateDir: stateDir, NodeName: "node", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	w, dir := newWorldWith(t, s), filepath.Join(stateDir, "store")
	return w, func() func() {
		w.must(s.Save())
		w.must(os.Rename(dir, dir+".away"))
		w.must(os.WriteFile(dir, nil, 0o600))
		return func() {
			w.must(os.Remove(dir))
			w.must(os.Rename(dir+".away", dir))
		}
	}
}

func (w *world) hasEvent(reason string) bool {
	return slices.ContainsFunc(w.store.Events.List(""), func(e *v1.Event) bool { return e.Reason == reason })
}

func TestNothingChangesUntilTheStateCanBeSaved(t *testing.T) {
	w, breakDisk := newWorldOnDisk(t)
	w.apply("Deployment", "v1", "TEMPLATE")
	w.settle()
	mend := breakDisk()
	w.restart()
	if w.wait(time.Hour); w.hasEvent("FailedSave") {
		t.Error("a step that changes nothing has tried to write")
	}
	w.apply("Deployment", "v2", "TEMPLATE, strategy: {type: Recreate}")
	for _, next := range []func(){w.restart, func() { w.loseState(); w.put("Deployment", "v1", "TEMPLATE"); w.restart() }, mend} {
		if w.wanted[w.started[0]] == nil || len(w.wanted) != 1 || !w.hasEvent("FailedSave") {
			t.Fatalf("without a saved state, the pods have become %v", w.wanted)
		}
		next()
	}
	w.apply("Deployment", "v2", "TEMPLATE, strategy: {type: Recreate}")
	w.settle()
	w.expect("v2")
}

func TestNewerStateStopsTheAgentAndADamagedOneDoesNot(t *testing.T) {
	w := newWorld(t)
	w.apply("Deployment", "v1", "TEMPLATE")
	w.settle()
	setState := func(state string) {
		w.stage(func(tx *store.Tx) error { return tx.SetState(w.entry().Object, json.RawMessage(state)) })
	}
	setState(`{"version": 2, "state": {"members": 1}}`)
	if _, err := New(w.controller.Config); err == nil {
		t.Error("a state of a later release was accepted")
	}
	for _, damaged := range []string{`{}`, `{"version": 1, "state": {"members": 1}}`} {
		setState(damaged)
		w.restart()
		w.settle()
		w.expect("v1")
		w.expectStarted(1)
	}
}

// loseState declares the workload anew, as the directory does after the loss of the store.
func (w *world) loseState() {
	w.object = w.object.DeepCopyObject().(store.Object)
	w.object.SetCreationTimestamp(metav1.NewTime(w.now))
	w.stage(func(tx *store.Tx) error { return tx.Delete(store.Directory, kinds.KeyOf(w.object)) })
	w.stage(func(tx *store.Tx) error {
		tx.MarkLost()
		defer tx.MarkComplete()
		return tx.Put(store.Directory, w.object)
	})
}

func (w *world) damageRecord() {
	w.loseState()
	w.restart()
	w.settle()
}

func TestDamagedRecordStopsNoPodOfTheCurrentTemplate(t *testing.T) {
	for kind, spec := range map[string]string{
		"Deployment": "replicas: 3", "ReplicaSet": "replicas: 3", "StatefulSet": "replicas: 11", "DaemonSet": "minReadySeconds: 0", "Job": "parallelism: 2",
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			w.apply(kind, "v1", "TEMPLATE, "+spec)
			w.settle()
			before := w.names()
			if w.damageRecord(); !slices.Equal(w.names(), before) {
				t.Errorf("the pods %v have become %v", before, w.names())
			}
			w.expectStarted(len(before))
		})
	}
}
