// Package legacy imports version 1 of the state into the store. That version has a file or folder for each owner.
//
// The import reads the old files, the store saves what it has got, and then one atomic write retires the files. Killed
// before that write, the agent imports again; after it, only leftovers remain to be deleted.
package legacy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/versioned"
)

// The marker takes the place of the first file that a release without the store reads and cannot do without. That
// release sees a later version there, names the file and does not start.
const (
	markerFile    = "services.json"
	markerVersion = 2
)

// oldFiles are patterns, in the state directory.
var oldFiles = []string{"node.json", ".node.json*", "last-good", "workloads", "claims/*/*/claim.json"}

type marker struct {
	Version int    `json:"version"`
	Note    string `json:"note,omitempty"`
}

// Files is the version 1 state in a state directory, if there is any. It implements store.Legacy.
type Files struct{ StateDir string }

func (f Files) markerPath() string { return filepath.Join(f.StateDir, markerFile) }

// markedVersion is 0 if the file is missing or damaged.
func (f Files) markedVersion() int {
	var read marker
	if content, err := os.ReadFile(f.markerPath()); err != nil || json.Unmarshal(content, &read) != nil {
		return 0
	}
	return read.Version
}

// hasDamagedMarker tells it from a damaged file of version 1 by the store, whose first save comes before the marker.
func (f Files) hasDamagedMarker() bool {
	_, markerErr := os.Stat(f.markerPath())
	return markerErr == nil && store.IsSavedIn(f.StateDir)
}

func (f Files) present() (paths []string) {
	for _, pattern := range oldFiles {
		matches, _ := fs.Glob(os.DirFS(f.StateDir), pattern) // the patterns are well formed
		for _, match := range matches {
			paths = append(paths, filepath.Join(f.StateDir, match))
		}
	}
	return paths
}

// Status says whether the files have yet to be imported.
func (f Files) Status() (store.LegacyStatus, error) {
	switch version := f.markedVersion(); {
	case version > markerVersion:
		return 0, fmt.Errorf("read %s: %w", f.markerPath(), versioned.ErrNewer)
	case version == markerVersion, version == 0 && f.hasDamagedMarker():
		return store.LegacyRetired, nil
	case version == 1 || len(f.present()) > 0:
		return store.LegacyInForce, nil
	default:
		return store.LegacyAbsent, nil
	}
}

// Import declares what the files hold, and tells warn of each that is damaged.
func (f Files) Import(tx *store.Tx, warn func(string)) error {
	// The manifests come first: the others add identities and states to their objects.
	for _, add := range []func(string, *store.Tx, func(string)) error{importManifests, importWorkloads, importServices, importClaims, importNode} {
		if err := add(f.StateDir, tx, warn); err != nil {
			return fmt.Errorf("import the state of an earlier release: %w", err)
		}
	}
	return nil
}

// Retire leaves the marker, and deletes the files.
func (f Files) Retire() error {
	if f.markedVersion() != markerVersion {
		content, _ := json.Marshal(marker{markerVersion, "Objects are in store/, which earlier releases cannot read."}) // it always encodes
		if err := durable.Write(f.markerPath(), content); err != nil {
			return err
		}
	}
	_ = f.removeOld() // the next start tries again
	return nil
}

// Purge deletes the files and the marker, once the store has gone.
func (f Files) Purge() error { return errors.Join(f.removeOld(), durable.Purge(f.markerPath())) }

func (f Files) removeOld() error {
	var faults []error
	for _, path := range f.present() {
		faults = append(faults, os.RemoveAll(path))
	}
	return errors.Join(faults...)
}

// readVersion1 decodes a file into record, and says whether that has worked. A missing file is no error, and neither is
// a damaged one, of which damaged is told.
func readVersion1[T any](path string, record *T, damaged func(message string)) (found bool, err error) {
	*record, err = versioned.Read[T](path, 1)
	if errors.Is(err, versioned.ErrDamaged) {
		damaged(path + " is damaged")
	}
	if versioned.Lost(err) {
		return false, nil
	}
	return err == nil, err
}
