package request

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Every object is in memory, so what requests may store is bounded. Sizes are those of protobuf.
const (
	maxObjects     = 10_000
	maxTotalBytes  = 128 << 20
	maxObjectBytes = 3 << 19 // etcd's limit, 1.5 MiB
)

// checkRoom refuses a write that would grow the store past a limit. One that shrinks it always has room.
func (s *Source) checkRoom(w *Write) error {
	count, bytes := s.config.Store.Requested()
	size, isNew := store.SizeOf(w.Object), w.Entry.Source != store.API && (w.Served == nil || w.isOwn())
	growth := size
	if last := w.replaced(); !isNew && !isNewRevision(last, w.Object) {
		growth -= store.SizeOf(last)
	}
	switch {
	case growth <= 0, w.kind().Transient: // events have limits of their own, and make room for each other
	case size > maxObjectBytes:
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("an object may have %d bytes, and %s has %d", maxObjectBytes, w.Key, size))
	case isNew && count >= maxObjects:
		return apierrors.NewForbidden(w.resource(), w.Key.Name, fmt.Errorf("the API holds %d objects, which is the limit: delete some first", count))
	case bytes+growth > maxTotalBytes:
		return apierrors.NewForbidden(w.resource(), w.Key.Name, fmt.Errorf("the API's objects may have %d MiB in all: delete some first", maxTotalBytes>>20))
	}
	return nil
}

// replaced is the version that a write takes the place of. Another source's object is edited as it is served.
func (w *Write) replaced() store.Object {
	if w.isOwn() {
		return w.Entry.Object
	}
	return w.Served
}

// isNewRevision is true of an edit after which a workload's history keeps the old template.
func isNewRevision(old, edited store.Object) bool {
	before, _ := kinds.PodsIn(old)
	after, _ := kinds.PodsIn(edited)
	return !equality.Semantic.DeepEqual(before.Template, after.Template)
}
