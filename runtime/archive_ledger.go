package runtime

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const (
	importLedgerFile    = "imports.json"
	importLedgerVersion = 1
)

// An archiveStamp changes with any change to a file, even one that keeps its size and mtime.
type archiveStamp struct {
	Size    int64 `json:"size"`
	Changed int64 `json:"changed"` // ctime in nanoseconds
}

// importLedger is what keeps an archive from being imported again at each start.
type importLedger struct {
	Version  int                        `json:"version"`
	Archives map[string]importedArchive `json:"archives"` // by path
}

type importedArchive struct {
	Stamp  archiveStamp `json:"stamp"`
	Images []string     `json:"images"`
}

// loadImports takes an unreadable ledger for an empty one, which costs only repeated imports.
func loadImports(stateDir string) map[string]importedArchive {
	var ledger importLedger
	data, _ := os.ReadFile(filepath.Join(stateDir, importLedgerFile))
	if json.Unmarshal(data, &ledger) != nil || ledger.Version != importLedgerVersion || ledger.Archives == nil {
		return map[string]importedArchive{}
	}
	return ledger.Archives
}

func saveImports(stateDir string, archives map[string]importedArchive) error {
	data, err := json.Marshal(importLedger{importLedgerVersion, archives})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(stateDir, importLedgerFile), data, 0o600, renameio.WithTempDir(stateDir))
}

// forgetImports also removes the temporary files of saves that a crash has cut short.
func forgetImports(stateDir string) error {
	unfinished, err := fs.Glob(os.DirFS(stateDir), "."+importLedgerFile+"*")
	for _, name := range append(unfinished, importLedgerFile) {
		err = errors.Join(err, removeEmpty(filepath.Join(stateDir, name)))
	}
	return err
}
