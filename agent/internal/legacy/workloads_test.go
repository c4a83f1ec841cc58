package legacy

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/workload"
)

// recordedWorkload returns a fixture, the object in it, and that object as a manifest has it.
func recordedWorkload(t *testing.T, kind string) (record []byte, recorded, lastGood store.Object) {
	t.Helper()
	var parsed struct{ State struct{ Object store.Object } }
	parsed.State.Object = kinds.Named(kind).New()
	record, err := os.ReadFile("testdata/workloads/" + kind + ".json")
	if err == nil {
		err = json.Unmarshal(record, &parsed)
	}
	if err != nil {
		t.Fatal(err)
	}
	lastGood = parsed.State.Object.DeepCopyObject().(store.Object)
	lastGood.SetUID("")
	lastGood.SetCreationTimestamp(metav1.Time{})
	return record, parsed.State.Object, lastGood
}

// importWorkloadRecord imports a record for the workload "app" of a kind, after its last good version if there is one.
func importWorkloadRecord(t *testing.T, kind string, record []byte, lastGood store.Object) (s *store.Store, entry store.Entry, warnings []string, err error) {
	t.Helper()
	dir, key := t.TempDir(), store.Key{Kind: kind, Namespace: "default", Name: "app"}
	if err := os.Mkdir(filepath.Join(dir, "workloads"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "workloads", workloadFileName(key)), record, 0o600); err != nil {
		t.Fatal(err)
	}
	s = store.New(slog.New(slog.DiscardHandler), "node")
	err = s.Stage(func(tx *store.Tx) error {
		if lastGood != nil {
			if err := tx.Put(store.Directory, lastGood); err != nil {
				return err
			}
		}
		return importWorkloads(dir, tx, func(warning string) { warnings = append(warnings, warning) })
	})
	entry, _ = s.Entry(key)
	return s, entry, warnings, err
}

type anyNode struct{}

func (anyNode) Matches(*v1.PodSpec) bool         { return true }
func (anyNode) Reference() v1.ObjectReference    { return v1.ObjectReference{Kind: "Node", Name: "node"} }
func (anyNode) Reserve(string, node.Reservation) {}

func TestImportedWorkloadsKeepTheirIdentitiesAndPods(t *testing.T) {
	for kind, want := range map[string]string{
		"Deployment":            "app-ljsr6vpk9r-4sp47=bad app-wvjgwhtvzg-7wfjg=v1 app-wvjgwhtvzg-qhdhz=v1",
		"ReplicaSet":            "app-8rzbd=v1 app-d77vp=v1",
		"ReplicationController": "app-5wzk7=v1 app-k2xz6=v1",
		"DaemonSet":             "app-l8zwh=bad",
		"StatefulSet":           "app-0=v1 app-1=bad",
		"CronJob":               "app-31560601-v489l=v1",
		"Job":                   "app-2-2cbxw=v1 app-3-8l2bt=v1", // after the back-off, the two indexes that failed
	} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 1, 30, 0, time.UTC)))
				record, recorded, lastGood := recordedWorkload(t, kind)
				s, entry, warnings, err := importWorkloadRecord(t, kind, record, lastGood)
				if err != nil || warnings != nil || !equality.Semantic.DeepEqual(entry.Object, recorded) {
					t.Fatalf("imported as %v: %v, %v", entry.Object, warnings, err)
				}
				c, err := workload.New(workload.Config{Store: s, Node: anyNode{}, RetryAfter: func(int) time.Duration { return time.Minute }})
				if err != nil {
					t.Fatal(err)
				}
				go c.Run(t.Context())
				synctest.Wait()
				var got []string
				for _, pod := range s.Pods.Declared.List("") {
					got = append(got, pod.Name+"="+pod.Spec.Containers[0].Image)
				}
				if strings.Join(got, " ") != want {
					t.Errorf("the pods are %q, want %q", got, want)
				}
				switch served, _ := s.Table(kinds.Named(kind)).Get("default", "app"); served := served.(type) {
				case *appsv1.Deployment:
					if revision := served.Annotations["deployment.kubernetes.io/revision"]; revision != "2" {
						t.Errorf("the revision is %q", revision)
					}
				case *batchv1.Job:
					if status := served.Status; status.Succeeded != 2 || status.Failed != 2 || status.CompletedIndexes != "0,1" {
						t.Errorf("the status is %v", status)
					}
				case *batchv1.CronJob:
					if last := served.Status.LastScheduleTime.UTC().Format(time.RFC3339); last != "2030-01-03T02:01:00Z" || len(s.Jobs.List("")) != 2 {
						t.Errorf("it last ran at %s, and has the Jobs %v", last, s.Jobs.List(""))
					}
				}
			})
		})
	}
}

func TestLastGoodVersionThatDiffersFromTheRecordIsAnEdit(t *testing.T) {
	record, recorded, lastGood := recordedWorkload(t, "Deployment")
	lastGood.(*appsv1.Deployment).Spec.Replicas = new(int32(7))
	_, entry, _, err := importWorkloadRecord(t, "Deployment", record, lastGood)
	if got := entry.Object.(*appsv1.Deployment); err != nil || got.UID != recorded.GetUID() || got.Generation != recorded.GetGeneration()+1 || *got.Spec.Replicas != 7 {
		t.Errorf("imported as %v: %v", got, err)
	}
	if _, entry, _, err = importWorkloadRecord(t, "Deployment", record, nil); err != nil || entry.Source != store.Directory || entry.State == nil {
		t.Errorf("without a last good version, imported as %+v: %v", entry, err)
	}
}

func TestNewerWorkloadRecordIsRefusedAndADamagedOneLosesItsState(t *testing.T) {
	_, _, lastGood := recordedWorkload(t, "Job")
	if _, _, _, err := importWorkloadRecord(t, "Job", []byte(`{"version": 2}`), lastGood); err == nil || !strings.Contains(err.Error(), workloadFileName(kinds.KeyOf(lastGood))) {
		t.Errorf("a record of a later release gives %v", err)
	}
	anothers, _, _ := recordedWorkload(t, "Deployment")
	for _, damaged := range []string{"", "{}", `{"vers`, `{"version": 1, "key": {"kind": "Job", "namespace": "default", "name": "app"}, "state": {}}`, string(anothers)} {
		s, entry, warnings, err := importWorkloadRecord(t, "Job", []byte(damaged), lastGood)
		if err != nil || !entry.StateLost || len(warnings) != 1 || s.Lost() || s.LastSave().IsZero() {
			t.Errorf("%.20q is imported as %+v: %v, %v", damaged, entry, warnings, err)
		}
	}
	if s, _, _, err := importWorkloadRecord(t, "Job", nil, nil); err != nil || !s.Lost() {
		t.Errorf("a damaged record of an unknown workload is no loss: %v", err)
	}
}
