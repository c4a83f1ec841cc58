package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// A claim is deleted by one rename, of its folder into the trash. The folder is named there for the claim's UID, and
// stays until the store has saved the deletion. So the next start can finish what a kill or a full disk has cut short,
// and no claim is ever left with a part of its data.

var claimResource = v1.Resource("persistentvolumeclaims")

// DeleteClaim deletes a claim and its data, unless a manifest declares it, or may, or a pod uses it. Errors are StatusErrors.
func (m *Manager) DeleteClaim(namespace, name string) error {
	if !m.cfg.Store.IsComplete() {
		return apierrors.NewServiceUnavailable("the manifest directory has not been read, and may still declare this claim; see `minilet get manifests`")
	}
	trashed, err := m.moveToTrash(namespace, name)
	if err == nil {
		err = m.emptyTrashed(trashed)
	}
	if status := new(apierrors.StatusError); err != nil && !errors.As(err, &status) {
		return apierrors.NewInternalError(err)
	}
	return err
}

// moveToTrash is one transaction, so that no file can declare the claim between the check and the rename.
func (m *Manager) moveToTrash(namespace, name string) (trashed string, err error) {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	users, err := m.claimUsers(namespace, name)
	if err != nil {
		return "", err
	}
	err = m.cfg.Store.Stage(func(tx *store.Tx) error {
		entry, ok := tx.Get(kinds.KeyOf(claimNamed(namespace, name)))
		switch {
		case !ok:
			return apierrors.NewNotFound(claimResource, name)
		case entry.Source == store.Directory:
			file := entry.Object.GetAnnotations()[store.FileAnnotation]
			return apierrors.NewConflict(claimResource, name, fmt.Errorf("manifest %q still declares it: remove it there first", file))
		case len(users) > 0:
			return apierrors.NewConflict(claimResource, name, fmt.Errorf("it is in use by pod %s: remove that first", strings.Join(users, ", ")))
		}
		if trashed = m.trashPath(entry.Object); exists(m.claimDir(namespace, name)) { // a Pending claim has no folder
			if err := errors.Join(os.MkdirAll(m.trashDir(), 0o700), durable.Rename(m.claimDir(namespace, name), trashed)); err != nil {
				return err
			}
		}
		return undeclare(tx, entry.Object)
	})
	return trashed, err
}

// emptyTrashed deletes the content of folders in the trash, and with that room free saves the store. Only then may the
// folders themselves go.
func (m *Manager) emptyTrashed(folders ...string) error {
	var errs []error
	for _, folder := range folders {
		entries, err := os.ReadDir(folder)
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, entry := range entries {
			errs = append(errs, removeTree(filepath.Join(folder, entry.Name())))
		}
	}
	if m.cfg.Store.Save() == nil {
		for _, folder := range folders {
			errs = append(errs, removeTree(folder))
		}
	}
	return errors.Join(errs...)
}

// finishDeletions undeclares each claim whose folder is in the trash, and empties the trash.
func (m *Manager) finishDeletions() error {
	folders, err := subfolders(m.trashDir())
	if len(folders) == 0 {
		return err
	}
	for i, name := range folders {
		folders[i] = filepath.Join(m.trashDir(), name)
	}
	if err := m.undeclareClaims(func(claim store.Object) bool { return exists(m.trashPath(claim)) }); err != nil {
		return err
	}
	return m.emptyTrashed(folders...)
}

func (m *Manager) purgeClaims() error {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	namespaces, err := subfolders(m.claimRoot())
	errs := []error{err, m.undeclareClaims(func(store.Object) bool { return true })}
	for _, namespace := range namespaces {
		errs = append(errs, removeTree(filepath.Join(m.claimRoot(), namespace)))
	}
	return errors.Join(errs...)
}

func (m *Manager) undeclareClaims(chosen func(store.Object) bool) error {
	return m.cfg.Store.Stage(func(tx *store.Tx) error {
		var errs []error
		for _, claim := range m.cfg.Store.Claims.Declared.List("") {
			if chosen(claim) {
				errs = append(errs, undeclare(tx, claim))
			}
		}
		return errors.Join(errs...)
	})
}

// undeclare takes a claim out of the store, whatever its source. A file's claim passes to Retained on the way.
func undeclare(tx *store.Tx, claim store.Object) error {
	key := kinds.KeyOf(claim)
	entry, _ := tx.Get(key)
	if err := tx.Delete(entry.Source, key); err != nil || entry.Source != store.Directory {
		return err
	}
	return tx.Delete(store.Retained, key)
}

// trashDir is beside the claims, on their file system, under a name that no namespace can have.
func (m *Manager) trashDir() string { return filepath.Join(m.claimRoot(), ".deleted") }

func (m *Manager) trashPath(claim store.Object) string {
	return filepath.Join(m.trashDir(), "claim-"+url.PathEscape(string(claim.GetUID())))
}
