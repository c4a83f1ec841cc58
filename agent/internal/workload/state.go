package workload

import (
	"bytes"
	"encoding/json"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/versioned"
)

// stateVersion numbers the format of Entry.State. A change that older code would misread needs the next number, and a migration.
const stateVersion = 1

type savedState[T any] struct {
	Version int `json:"version"`
	State   T   `json:"state"`
}

func encodeState(w workload) (json.RawMessage, error) {
	return json.Marshal(savedState[workload]{stateVersion, w})
}

// decodeState returns the workload of an entry. It is blank if the entry has no state, or one that cannot be read.
func decodeState(entry store.Entry) (w workload, err error) {
	if w = newWorkload(entry.Object); entry.State != nil {
		var saved savedState[json.RawMessage]
		if saved, err = versioned.Decode[savedState[json.RawMessage]](entry.State, stateVersion); err == nil && json.Unmarshal(saved.State, w) != nil {
			w, err = newWorkload(entry.Object), versioned.ErrDamaged
		}
	}
	w.setObject(entry.Object)
	return w, err
}

// unchangedOr returns an entry's own state if it means the same as next. One that was imported is spelled otherwise, and
// a step that changes nothing must need no write.
func unchangedOr(entry store.Entry, next json.RawMessage) json.RawMessage {
	if entry.State == nil || bytes.Equal(entry.State, next) {
		return next
	}
	if saved, err := decodeState(entry); err == nil {
		if respelled, err := encodeState(saved); err == nil && bytes.Equal(respelled, next) {
			return entry.State
		}
	}
	return next
}
