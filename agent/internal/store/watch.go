package store

import (
	"context"
	"errors"
	"sort"

	"k8s.io/apimachinery/pkg/watch"
)

// ErrGone means that the changes after a version are not all known: the watcher is too slow, or the version comes
// from another run of the agent. Take a new Snapshot.
var ErrGone = errors.New("too old resource version")

// Change is one step in a table's history.
type Change[T Object] struct {
	Type     watch.EventType // Added, Modified or Deleted
	Object   T               // for Deleted, the last state under the deletion's resourceVersion
	Previous T               // nil for Added

	version Version
}

// Version is the change's place in the history: a Watch after it goes on with the next.
func (c Change[T]) Version() Version { return c.version }

// Watch calls deliver with each change after a version, in order, until ctx ends, deliver fails or the error is
// ErrGone. A watcher is only a position in the table's history, so a slow one holds up nothing and costs no memory.
func (t *Table[T]) Watch(ctx context.Context, after Version, deliver func(Change[T]) error) error {
	if after > Version(t.revision.Load()) {
		return ErrGone // the clock was set back between two runs
	}
	for ctx.Err() == nil {
		t.mu.RLock()
		change, found, err := t.log.next(after)
		grown := t.log.grown
		t.mu.RUnlock()

		switch {
		case err != nil:
			return err
		case found:
			if err := deliver(change); err != nil {
				return err
			}
			after = change.version
		default:
			select {
			case <-grown:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}

// Follow calls listed with all the objects and changed with each change after that, until ctx ends. Whenever it has fallen
// behind, it begins again with listed. As a method it would be linked into the program for every kind.
func Follow[T Object](ctx context.Context, t *Table[T], listed func([]T), changed func(Change[T])) {
	for ctx.Err() == nil {
		all, version := t.Snapshot("")
		listed(all)
		_ = t.Watch(ctx, version, func(change Change[T]) error { changed(change); return nil })
	}
}

// Notify puts a token into changed, if it has room, at once and after each change, until ctx ends.
func (t *Table[T]) Notify(ctx context.Context, changed chan<- struct{}) {
	for {
		t.mu.RLock()
		grown := t.log.grown
		t.mu.RUnlock()
		select {
		case changed <- struct{}{}:
		default:
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return
		}
	}
}

// changeLog is a table's most recent changes, oldest first.
type changeLog[T Object] struct {
	limit   int
	changes []Change[T]
	floor   Version       // every change after this version is in the log
	grown   chan struct{} // closed and replaced at each change
}

func (l *changeLog[T]) append(change Change[T]) {
	if len(l.changes) == l.limit {
		l.floor = l.changes[0].version
		l.changes[0] = Change[T]{} // or the array would keep its objects alive
		l.changes = l.changes[1:]
	}
	l.changes = append(l.changes, change)
	close(l.grown)
	l.grown = make(chan struct{})
}

func (l *changeLog[T]) next(after Version) (change Change[T], found bool, err error) {
	if after < l.floor {
		return change, false, ErrGone
	}
	i := sort.Search(len(l.changes), func(i int) bool { return l.changes[i].version > after })
	if i == len(l.changes) {
		return change, false, nil
	}
	return l.changes[i], true, nil
}
