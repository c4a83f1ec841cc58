package volume

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// SupplyDefaultClass keeps the default StorageClass in the store until ctx ends. A declared class of its name takes its place.
func SupplyDefaultClass(ctx context.Context, s *store.Store) {
	supply := func() {
		// It is refused only while the name is declared.
		_ = s.Stage(func(tx *store.Tx) error { return tx.Put(store.Builtin("storage"), kinds.DefaultStorageClass()) })
	}
	type class = *storagev1.StorageClass
	store.TableOf[class](s).Declared.Follow(ctx, func([]class) { supply() }, func(store.Change[class]) { supply() })
}
