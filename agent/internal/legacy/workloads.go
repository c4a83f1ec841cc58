package legacy

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/versioned"
)

var workloadKinds = []string{"Deployment", "ReplicaSet", "ReplicationController", "DaemonSet", "StatefulSet", "Job", "CronJob"}

type workloadRecord struct {
	Key   store.Key     `json:"key"`
	State workloadState `json:"state"`
}

// workloadState is a JSON object of which most fields pass into the store unread.
type workloadState map[string]json.RawMessage

// importWorkloads gives the workloads their recorded identities and states. It follows the import of the manifests.
func importWorkloads(stateDir string, tx *store.Tx, warn func(string)) error {
	dir := filepath.Join(stateDir, "workloads")
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") { // a write that was cut short
			continue
		}
		path := filepath.Join(dir, file.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		switch object, state, damage := decodeWorkload(file.Name(), data); {
		case errors.Is(damage, versioned.ErrNewer):
			err = damage
		case damage != nil:
			warn(fmt.Sprintf("A workload goes on from its file and its pods: %s: %v", path, damage))
			err = markWorkloadLost(tx, file)
		default:
			err = putWorkload(tx, object, state)
		}
		if err != nil {
			return fmt.Errorf("import %s: %w", path, err)
		}
	}
	return nil
}

func workloadFileName(key store.Key) string {
	return fmt.Sprintf("%x.json", sha256.Sum256([]byte(key.Kind+"/"+key.Namespace+"/"+key.Name)))
}

// decodeWorkload splits a record into its object, and version 1 of the state that the workload controller keeps with it.
func decodeWorkload(fileName string, data []byte) (store.Object, json.RawMessage, error) {
	record, err := versioned.Decode[workloadRecord](data, 1)
	if err != nil {
		return nil, nil, err
	}
	if !slices.Contains(workloadKinds, record.Key.Kind) {
		return nil, nil, errors.New("not the record of a workload")
	}
	object := kinds.Named(record.Key.Kind).New()
	if err := record.State.convert(object); err != nil {
		return nil, nil, err
	}
	if fileName != workloadFileName(kinds.KeyOf(object)) {
		return nil, nil, errors.New("it is another workload's")
	}
	state, err := json.Marshal(struct {
		Version int           `json:"version"`
		State   workloadState `json:"state"`
	}{1, record.State})
	return object, state, err
}

// convert moves a state's copy of its object into object, and keeps only the parts by which an edit is recognised.
func (s workloadState) convert(object store.Object) (err error) {
	if json.Unmarshal(s["object"], object) != nil || object.GetUID() == "" {
		return errors.New("it holds no object")
	}
	if counter, ok := s["hired"]; ok {
		s["nameCounter"] = counter
	}
	delete(s, "hired")
	delete(s, "object")
	switch object := object.(type) {
	case *batchv1.Job:
		s["spec"], err = json.Marshal(object.Spec)
	case *batchv1.CronJob:
		s["schedule"], _ = json.Marshal(object.Spec.Schedule) // strings always encode
		s["timeZone"], _ = json.Marshal(object.Spec.TimeZone)
		if s["jobs"] != nil {
			s["jobs"], err = convertScheduledJobs(s["jobs"])
		}
	}
	return err
}

// convertScheduledJobs keeps the metadata of a CronJob's Jobs too, since the store saves no derived object.
func convertScheduledJobs(recorded json.RawMessage) (converted json.RawMessage, err error) {
	var states []workloadState
	if err := json.Unmarshal(recorded, &states); err != nil {
		return nil, err
	}
	for _, state := range states {
		var job batchv1.Job
		if err := state.convert(&job); err != nil {
			return nil, err
		}
		if state["metadata"], err = json.Marshal(job.ObjectMeta); err != nil {
			return nil, err
		}
	}
	return json.Marshal(states)
}

// putWorkload declares a recorded object, and then its manifest's last good version as an edit of it.
func putWorkload(tx *store.Tx, recorded store.Object, state json.RawMessage) error {
	key := kinds.KeyOf(recorded)
	lastGood, exists := tx.Get(key)
	if err := tx.Put(store.Directory, recorded); err != nil {
		return err
	}
	if exists {
		edit := lastGood.Object.DeepCopyObject().(store.Object)
		edit.SetUID("")
		edit.SetCreationTimestamp(metav1.Time{})
		if err := tx.Put(store.Directory, edit); err != nil {
			return err
		}
		tx.SetOrigin(key, lastGood.Origin)
	}
	return tx.SetState(recorded, state)
}

// markWorkloadLost finds the owner of a damaged record by the file's name. If no last good version declares it, any file may.
func markWorkloadLost(tx *store.Tx, record fs.DirEntry) error {
	info, err := record.Info()
	if err != nil {
		return err
	}
	keys := tx.Keys(store.Directory)
	if i := slices.IndexFunc(keys, func(key store.Key) bool { return workloadFileName(key) == record.Name() }); i >= 0 {
		tx.MarkStateLost(keys[i])
	} else {
		tx.MarkLost()
	}
	tx.NoteSave(info.ModTime())
	return nil
}
