package legacy

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/directory"
	"github.com/minilet/minilet/agent/internal/store"
)

// lastGood is a file in last-good/: the last valid version of one manifest.
type lastGood struct {
	File    string      `json:"file"`
	Content []byte      `json:"content"`
	InForce []store.Key `json:"inForce"` // its objects, less those that lost to a duplicate
}

func importManifests(stateDir string, tx *store.Tx, warn func(string)) error {
	names, _ := fs.Glob(os.DirFS(stateDir), "last-good/*.json") // the pattern is well formed
	for _, name := range names {
		var record lastGood
		if _, err := readVersion1(filepath.Join(stateDir, name), &record, func(damage string) {
			tx.MarkLost()
			warn(damage + ", so nothing is deleted until every manifest is valid.")
		}); err != nil {
			return err
		}
		for _, object := range directory.ReadAdmitted(record.File, record.Content) {
			if !slices.Contains(record.InForce, kinds.KeyOf(object)) {
				continue
			}
			if err := tx.Put(store.Directory, object); err != nil {
				return err
			}
		}
	}
	return nil
}
