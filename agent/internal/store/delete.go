package store

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// Delete ends a source's declaration of an object, if there is one, and of all that depends on the object. One with
// finalizers only gets a deletionTimestamp, and goes when a Put has taken the last of them away. One of a
// Graceful kind then still waits for Reap. A file's object of a retained kind passes to Retained. It fails with an OwnedError if the object is another source's.
func (tx *Tx) Delete(from Source, key Key) error {
	switch entry := tx.entry(key); {
	case entry == nil:
	case entry.Source != from:
		return entry.refusal(key)
	case from == Directory && kinds.Named(key.Kind).Retained:
		tx.retain(key, *entry)
	default:
		tx.finalize(key, *entry)
	}
	return nil
}

func (tx *Tx) retain(key Key, entry Entry) {
	annotations := maps.Clone(entry.Object.GetAnnotations())
	delete(annotations, FileAnnotation)
	delete(annotations, RefusedAnnotation)
	entry.Source, entry.Origin, entry.Object = Retained, nil, shallowCopy(entry.Object)
	entry.Object.SetAnnotations(annotations)
	tx.set(key, entry)
}

func (tx *Tx) finalize(key Key, entry Entry) {
	if len(entry.Object.GetFinalizers()) == 0 && !entry.awaitsReaping() {
		tx.remove(key)
	} else if entry.Object.GetDeletionTimestamp() == nil {
		entry.Object = markedAsDeleted(entry.Object)
		tx.set(key, entry)
	}
}

// remove deletes an object, what is derived from it, and those of the API's objects that have no other owner left.
func (tx *Tx) remove(key Key) {
	gone := tx.entry(key)
	if tx.changes[key] = nil; !gone.isSaved() {
		return
	}
	uid := gone.Object.GetUID()
	for _, derived := range tx.keysOf(DerivedFrom(uid)) {
		tx.changes[derived] = nil
	}
	for _, key := range tx.keysOf(API) {
		keepsData := gone.Source == Directory && kinds.Named(key.Kind).Retained // no change of a file deletes a claim
		if dependent := tx.entry(key); dependent != nil && !keepsData && tx.isOrphanedBy(dependent.Object, uid) {
			tx.finalize(key, *dependent)
		}
	}
}

func (tx *Tx) isOrphanedBy(object Object, gone types.UID) bool {
	owners := object.GetOwnerReferences()
	exists := func(owner metav1.OwnerReference) bool {
		key := Key{Kind: owner.Kind, Name: owner.Name}
		if kind := kinds.Named(owner.Kind); kind != nil && kind.Namespaced {
			key.Namespace = object.GetNamespace()
		}
		return tx.entry(key) != nil && tx.entry(key).Object.GetUID() == owner.UID
	}
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.UID == gone }) && !slices.ContainsFunc(owners, exists)
}
