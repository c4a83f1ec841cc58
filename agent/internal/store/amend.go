package store

import "k8s.io/apimachinery/pkg/types"

// Amend lets change set fields of a shallow copy of an object, and stores that. It is for a second writer, such as
// the keeper of a status, which must not undo the owner's changes or bring back what the owner has deleted.
func (t *Table[T]) Amend(namespace, name string, change func(T)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if object, exists := t.objects[types.NamespacedName{Namespace: namespace, Name: name}]; exists {
		object = shallowCopy(object)
		change(object)
		t.put(object)
	}
}
