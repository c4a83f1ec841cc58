package api

import (
	"github.com/minilet/minilet/agent/internal/store"
)

// inOlderVersion serves the same objects in the kind's older form.
func (k *kind) inOlderVersion() *kind {
	registered, older := *k.Kind, *k
	registered.GroupVersionKind = k.Older.WithKind(registered.Kind)
	older.Kind, older.isOlder = &registered, true
	return &older
}

// resultOf gives the function that works out an edit, on objects in the form in which they are stored.
func (k *kind) resultOf(e *edit) func(current store.Object) (store.Object, error) {
	if !k.isOlder {
		return e.result
	}
	return func(current store.Object) (store.Object, error) {
		var shown store.Object
		if current != nil {
			shown = k.Older.ToOlder(current)
		}
		wanted, err := e.result(shown)
		if err != nil {
			return nil, err
		}
		return k.Older.FromOlder(wanted, current), nil
	}
}
