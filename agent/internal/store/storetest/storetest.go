// Package storetest lets a test stand in for the manifest directory.
package storetest

import (
	"testing"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Declare puts objects in one transaction, as a file would.
func Declare(t testing.TB, s *store.Store, objects ...store.Object) {
	t.Helper()
	each(t, s, objects, func(tx *store.Tx, object store.Object) error { return tx.Put(store.Directory, object) })
}

// Remove deletes objects in one transaction, as the removal of their file would.
func Remove(t testing.TB, s *store.Store, objects ...store.Object) {
	t.Helper()
	each(t, s, objects, func(tx *store.Tx, object store.Object) error { return tx.Delete(store.Directory, kinds.KeyOf(object)) })
}

func each(t testing.TB, s *store.Store, objects []store.Object, change func(*store.Tx, store.Object) error) {
	t.Helper()
	err := s.Stage(func(tx *store.Tx) error {
		for _, object := range objects {
			if err := change(tx, object); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
