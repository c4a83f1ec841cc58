package manifest

import (
	"os"
	"path/filepath"
)

const archiveFolder = "last-good"

// Purge deletes the last good versions that a Directory has kept in stateDir.
func Purge(stateDir string) error { return os.RemoveAll(filepath.Join(stateDir, archiveFolder)) }
