package store

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// saveDelay lets a controller's Update, which often follows at once, save what has been staged along with it.
	saveDelay   = 20 * time.Millisecond
	retryPeriod = 5 * time.Second
)

var errClosed = errors.New("the store is closed")

// saver keeps the replicas in step with the store's memory.
type saver struct {
	store  *Store
	log    *slog.Logger
	legacy Legacy // nil once it is retired

	saving    sync.Mutex // held during I/O; guards what follows
	replicas  []*replica
	sequence  uint64 // of the last save
	savedLost bool
	closed    bool
	failing   bool

	mu      sync.Mutex   // never held during I/O
	unsaved map[Key]bool // those that may differ between memory and the replicas
	timer   *time.Timer  // set while a flush is due
}

// saveLater has publish show some changes, and saves them soon.
func (v *saver) saveLater(changes map[Key]*Entry, publish func()) {
	v.saveWithNext(changes, func() { publish(); v.schedule(saveDelay) })
}

// saveWithNext has publish show some changes, and leaves them for the next save.
func (v *saver) saveWithNext(changes map[Key]*Entry, publish func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	publish()
	for key := range changes {
		v.unsaved[key] = true
	}
}

func (v *saver) schedule(delay time.Duration) {
	if v.timer == nil {
		v.timer = time.AfterFunc(delay, func() { _ = v.flush() }) // it is logged, and tried again
	} else if delay == saveDelay {
		v.timer.Reset(delay)
	}
}

// saveNow saves some changes along with all that is unsaved, and if that works has publish show them.
func (v *saver) saveNow(changes map[Key]*Entry, lost bool, publish func()) error {
	v.saving.Lock()
	defer v.saving.Unlock()
	err := v.save(changes, lost)
	if err == nil {
		publish()
	}
	return err
}

func (v *saver) flush() error {
	v.saving.Lock()
	defer v.saving.Unlock()
	if v.closed {
		return errClosed
	}
	err := v.save(nil, v.store.Lost())
	if err != nil && !v.failing {
		v.log.Warn("Cannot save the store; will try again", "error", err)
	}
	v.failing = err != nil
	return err
}

// rewrite makes the replicas anew, since the pages that bbolt has freed keep their content, Secrets included.
func (v *saver) rewrite() error {
	if err := v.flush(); err != nil {
		return err
	}
	v.saving.Lock()
	defer v.saving.Unlock()
	var faults []error
	for _, r := range v.replicas {
		faults = append(faults, v.rebuild(r, nil, header{Version: formatVersion, Sequence: v.sequence, Lost: v.savedLost}))
	}
	return errors.Join(faults...)
}

func (v *saver) close() {
	_ = v.flush() // it is logged
	v.saving.Lock()
	defer v.saving.Unlock()
	v.closed = true
}

func (v *saver) save(changes map[Key]*Entry, lost bool) error {
	if v.closed {
		return errClosed
	}
	batch := v.takeUnsaved()
	maps.Copy(batch, changes)
	err := v.write(batch, lost)
	if err != nil || slices.ContainsFunc(v.replicas, (*replica).isStale) {
		v.retry(batch, err != nil)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) { // the replicas keep room for deletions
		maps.DeleteFunc(batch, func(_ Key, entry *Entry) bool { return isPut(entry) })
		onlyDeletes := len(changes) > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(changes)), isPut)
		if len(batch) > 0 && v.write(batch, v.savedLost) == nil {
			if v.forgetDeleted(batch); onlyDeletes {
				return nil
			}
		}
	}
	return err
}

// isPut is false of a deletion, also of one that has only begun. Those may use the room that the replicas keep.
func isPut(entry *Entry) bool { return entry.isSaved() && entry.Object.GetDeletionTimestamp() == nil }

// forgetDeleted spares the retries some deletions that have been saved, unless their objects are back.
func (v *saver) forgetDeleted(deleted map[Key]*Entry) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for key := range deleted {
		if entry, declared := v.store.Entry(key); !declared || !entry.isSaved() {
			delete(v.unsaved, key)
		}
	}
}

// takeUnsaved returns the unsaved entries as they are now.
func (v *saver) takeUnsaved() map[Key]*Entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	batch := make(map[Key]*Entry, len(v.unsaved))
	for key := range v.unsaved {
		batch[key] = v.store.entries[key]
	}
	if v.unsaved = map[Key]bool{}; v.timer != nil {
		v.timer.Stop()
		v.timer = nil
	}
	return batch
}

// retry arranges another flush. A write that has failed may yet have reached the disk, so all of it counts as unsaved.
func (v *saver) retry(batch map[Key]*Entry, failed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if failed {
		for key := range batch {
			v.unsaved[key] = true
		}
	}
	v.schedule(retryPeriod)
}

// write succeeds if a replica has taken the batch. One that has missed it is made anew at the next write.
func (v *saver) write(batch map[Key]*Entry, lost bool) error {
	next := header{Version: formatVersion, Sequence: v.sequence, Lost: lost}
	if len(batch) > 0 || lost != v.savedLost {
		next.Sequence++
	}
	encoded, err := encode(batch)
	if err != nil {
		return err
	}
	faults := make([]error, len(v.replicas))
	for i, r := range v.replicas {
		if r.current && next.Sequence > v.sequence {
			faults[i] = r.apply(encoded, next, slices.ContainsFunc(slices.Collect(maps.Values(batch)), isPut))
		}
		if r.isStale() {
			faults[i] = v.rebuild(r, batch, next)
		}
	}
	if !slices.Contains(faults, nil) {
		return faults[0]
	}
	for i, r := range v.replicas {
		// Left behind, it would pass for the truth if the other were damaged.
		if r.current = faults[i] == nil; !r.current && os.Remove(r.path) == nil {
			v.log.Warn("The store has only one copy; will try again", "error", faults[i])
		}
	}
	v.sequence, v.savedLost = next.Sequence, lost
	return v.retireLegacy()
}

func (v *saver) rebuild(r *replica, batch map[Key]*Entry, next header) error {
	v.store.mu.RLock()
	all := maps.Clone(v.store.entries)
	v.store.mu.RUnlock()
	maps.Copy(all, batch)
	encoded, err := encode(all)
	if err != nil {
		return err
	}
	return r.replace(encoded, next)
}

// retireLegacy is a part of the first save: until it is done, the next start would import the old files again.
func (v *saver) retireLegacy() error {
	if v.legacy != nil {
		if err := v.legacy.Retire(); err != nil {
			return err
		}
		v.legacy = nil
	}
	return nil
}
