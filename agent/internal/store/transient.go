package store

import (
	"container/list"
	"time"
)

// transients are the events that clients have written. They have the limits of the agent's own events, but are counted
// apart, so that no client can push those out. They belong to the transactions' lock.
type transients struct {
	byAge  list.List // of transient, the one written longest ago first
	places map[Key]*list.Element
	expiry *time.Timer // set for the oldest
}

type transient struct {
	key     Key
	written time.Time
}

// noteTransient follows a change of an entry of a Transient kind. nil is a deletion.
func (s *Store) noteTransient(key Key, entry *Entry) {
	t := &s.transients
	if place, ok := t.places[key]; ok {
		t.byAge.Remove(place)
		delete(t.places, key)
	}
	if entry != nil {
		t.places[key] = t.byAge.PushBack(transient{key, time.Now()})
	}
	if t.expiry != nil {
		t.expiry.Stop()
	}
	if oldest := t.byAge.Front(); oldest != nil {
		t.expiry = time.AfterFunc(eventLifetime-time.Since(oldest.Value.(transient).written), func() {
			_ = s.Stage(func(tx *Tx) error { tx.pruneTransients(maxEvents); return nil }) // it cannot fail, since the function does not
		})
	}
}

// pruneTransients removes those that are too old, and the oldest beyond a number. No finalizer holds them.
func (tx *Tx) pruneTransients(keep int) {
	all := &tx.store.transients.byAge
	for element, left := all.Front(), all.Len(); element != nil; element, left = element.Next(), left-1 {
		oldest := element.Value.(transient)
		if left <= keep && time.Since(oldest.written) < eventLifetime {
			return
		}
		tx.Reap(oldest.key)
	}
}
