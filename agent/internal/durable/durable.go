// Package durable changes files so that a power cut leaves the old or the new, and once a call has returned, the new.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Write replaces a file that only its owner may read. If it is cut short, a file whose name starts with a dot may be left beside it.
func Write(path string, data []byte) error {
	err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		failed.Path = path // the temporary name would make each retry look like a new failure
	}
	if err != nil {
		return err
	}
	return syncFolderOf(path)
}

// Remove deletes a file, if there is one.
func Remove(path string) error {
	switch err := os.Remove(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	return syncFolderOf(path)
}

func syncFolderOf(path string) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
