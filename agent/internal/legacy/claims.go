package legacy

import (
	"io/fs"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// claimRecord is claims/NAMESPACE/NAME/claim.json.
type claimRecord struct {
	Claim v1.PersistentVolumeClaim `json:"claim"`
}

// claimRecordPaths leaves out the claims in the trash, and lost+found.
func claimRecordPaths(stateDir string) (paths []string) {
	root := filepath.Join(stateDir, "claims")
	matches, _ := fs.Glob(os.DirFS(root), "*/*/claim.json") // fails only for a bad pattern
	for _, match := range matches {
		if namespace := filepath.Dir(filepath.Dir(match)); len(validation.IsDNS1123Label(namespace)) == 0 {
			paths = append(paths, filepath.Join(root, match))
		}
	}
	return paths
}

// importClaims gives each declared claim its UID and creation time, and retains the others. A damaged record holds up no
// deletion: the volume manager finds the data without it.
func importClaims(stateDir string, tx *store.Tx, warn func(string)) error {
	for _, path := range claimRecordPaths(stateDir) {
		var record claimRecord
		found, err := readVersion1(path, &record, func(damage string) { warn(damage + ", so the claim gets a new UID. Its data stays.") })
		if found {
			folder := filepath.Dir(path)
			record.Claim.Namespace, record.Claim.Name = filepath.Base(filepath.Dir(folder)), filepath.Base(folder)
			err = importClaim(tx, &record.Claim)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func importClaim(tx *store.Tx, recorded *v1.PersistentVolumeClaim) error {
	key := kinds.KeyOf(recorded)
	entry, declared := tx.Get(key)
	if !declared {
		delete(recorded.Annotations, store.FileAnnotation)
		delete(recorded.Annotations, store.RefusedAnnotation)
		recorded.Generation, recorded.Finalizers = 1, nil
		return tx.Put(store.Retained, recorded)
	}
	claim := entry.Object.(*v1.PersistentVolumeClaim).DeepCopy()
	claim.UID, claim.CreationTimestamp = recorded.UID, recorded.CreationTimestamp
	err := tx.Put(entry.Source, claim)
	tx.SetOrigin(key, entry.Origin) // under another UID it is a new entry
	return err
}
