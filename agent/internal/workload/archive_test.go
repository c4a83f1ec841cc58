package workload

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/agent/internal/store"
)

func TestRecordsOfTheFirstFormatOpenWholeAndKeepTheirPods(t *testing.T) {
	pods := map[string]string{
		"Deployment":            "app-ljsr6vpk9r-4sp47=bad app-wvjgwhtvzg-7wfjg=v1 app-wvjgwhtvzg-qhdhz=v1",
		"ReplicaSet":            "app-8rzbd=v1 app-d77vp=v1",
		"ReplicationController": "app-5wzk7=v1 app-k2xz6=v1",
		"DaemonSet":             "app-l8zwh=bad",
		"StatefulSet":           "app-0=v1 app-1=bad",
		"CronJob":               "app-31560601-v489l=v1",
		"Job":                   "app-2-2cbxw=v1 app-3-8l2bt=v1", // after the back-off, the two indexes that failed
	}
	for kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			stored, err := os.ReadFile("testdata/records-v1/" + kind + ".json")
			w.must(err)
			key, state, err := decode(stored)
			w.must(err)
			if again, err := encode(key, state); err != nil || !bytes.Equal(again, bytes.TrimSpace(stored)) {
				t.Errorf("written again, it is %s, %v", again, err)
			}
			w.must(os.WriteFile(w.controller.archive.path(key), stored, 0o600))
			w.object, w.now = state.object().DeepCopyObject().(store.Object), w.now.Add(time.Minute)
			w.restart()
			var got []string
			for _, name := range slices.Sorted(maps.Keys(w.wanted)) {
				got = append(got, name+"="+imageOf(w.wanted[name]))
			}
			if strings.Join(got, " ") != pods[kind] {
				t.Errorf("the pods are %q, want %q", strings.Join(got, " "), pods[kind])
			}
		})
	}
}

func TestNothingChangesUntilTheStateCanBeSaved(t *testing.T) {
	w := newWorld(t)
	w.apply("Deployment", "v1", "TEMPLATE")
	w.settle()
	dir := w.controller.archive.dir
	w.must(os.Rename(dir, dir+".away"))
	if w.apply("Deployment", "v2", "TEMPLATE, strategy: {type: Recreate}"); w.wanted[w.started[0]] == nil || len(w.wanted) != 1 {
		t.Fatalf("without a record, the pods have become %v", w.wanted)
	}
	w.must(os.Rename(dir+".away", dir))
	w.settle()
	w.expect("v2")
}

func TestNewerRecordStopsTheAgentAndADamagedOneDoesNot(t *testing.T) {
	w := newWorld(t)
	w.apply("Deployment", "v1", "TEMPLATE")
	path := w.controller.archive.path(keyOf(w.object))
	w.must(os.WriteFile(path, []byte(`{"version": 2}`), 0o600))
	if _, err := Recover(w.controller.Config); err == nil {
		t.Error("a record of a later release was accepted")
	}
	for _, damaged := range []string{`{"vers`, `{"version": 1, "key": {"kind": "Deployment", "namespace": "default", "name": "app"}, "state": {}}`} {
		w.must(os.WriteFile(path, []byte(damaged), 0o600))
		w.restart()
		w.settle()
		w.expect("v1")
		w.expectStarted(1)
	}
}

func (w *world) damageRecord() {
	w.must(os.WriteFile(w.controller.archive.path(keyOf(w.object)), nil, 0o600))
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
