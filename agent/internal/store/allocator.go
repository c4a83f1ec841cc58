package store

import (
	"encoding/json"
	"slices"
)

// Allocator shares out something scarce, such as addresses, among the objects of a kind. What each holds is its State.
type Allocator interface {
	// Allocate ends each transaction that changes objects of the kind, and an error refuses that. The transaction may yet
	// be dropped, so Allocate must keep nothing outside it.
	Allocate(tx *Tx, changed []Key) error
	// Show replaces fields in a shallow copy of an object, to serve it with what it holds. It must not use the store.
	Show(object Object, state json.RawMessage)
}

// SetAllocator also applies to the objects that are declared already.
func (t *Table[T]) SetAllocator(allocator Allocator) {
	s := t.table.store
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	t.table.allocator, s.allocating = allocator, append(s.allocating, t.table)
	for _, declared := range t.table.declared.objects {
		t.table.serveDeclared(declared)
	}
}

// Allocate runs the allocators ahead of the transaction's end, for a Preview. The caller must change nothing afterwards.
func (tx *Tx) Allocate() error {
	if tx.allocated {
		return nil
	}
	tx.allocated = true
	for _, t := range tx.store.allocating {
		var changed []Key
		for key := range tx.changes {
			if key.Kind == t.kind.Kind {
				changed = append(changed, key)
			}
		}
		if slices.SortFunc(changed, Key.Compare); len(changed) == 0 {
			continue
		}
		if err := t.allocator.Allocate(tx, changed); err != nil {
			return err
		}
	}
	return nil
}

// showHeld gives a shallow copy of an entry's object what it has been allocated.
func (t *table) showHeld(object Object, entry *Entry) {
	if t.allocator != nil && entry != nil {
		t.allocator.Show(object, entry.State)
	}
}
