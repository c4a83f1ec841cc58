package pod

import (
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

const recordsFolder = "records" // in the state directory

// Recorded lists the pods that have a record in a state directory, damaged or not. It fails with fs.ErrNotExist where
// no agent has run.
func Recorded(stateDir string) (pods []types.UID, err error) {
	entries, err := os.ReadDir(filepath.Join(stateDir, recordsFolder))
	for _, entry := range entries {
		if uid, isRecord := strings.CutSuffix(entry.Name(), recordSuffix); isRecord {
			pods = append(pods, types.UID(uid))
		}
	}
	return pods, err
}
