package store

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// Table has the objects of one kind. Its own View is what the API serves: the declared objects with their statuses, and
// whatever is Put.
type Table[T Object] struct {
	View[T]
	// Declared has the objects as their sources wrote them. A change of status is no change here.
	Declared View[T]

	table *table
}

// table is a Table of any type. It belongs to the store's lock.
type table struct {
	store            *Store
	kind             *kinds.Kind
	declared, served *collection
	statuses         map[types.NamespacedName]func(Object)
	allocator        Allocator
}

func newTable(s *Store, kind *kinds.Kind) *table {
	return &table{store: s, kind: kind, declared: newCollection(s, kind), served: newCollection(s, kind), statuses: map[types.NamespacedName]func(Object){}}
}

func typed[T Object](t *table) *Table[T] { return &Table[T]{View[T]{t.served}, View[T]{t.declared}, t} }

// SetStatus says how a declared object is to be served, in place of what was said before. change gets a shallow copy,
// in which it may replace fields. It is applied to each later version of the object too, so it must not block or use the
// store. If the object has gone, or has another UID by now, nothing happens.
func (t *Table[T]) SetStatus(of T, change func(T)) {
	s, name := t.table.store, nameOf(of)
	s.mu.Lock()
	defer s.mu.Unlock()
	if declared := t.table.declared.objects[name]; declared != nil && declared.GetUID() == of.GetUID() {
		t.table.statuses[name] = func(object Object) { change(object.(T)) }
		t.table.serveDeclared(declared)
	}
}

// Put serves an object that only reports, such as an event or a pod that runs. The caller may go on reading it, but must
// not change it. The served version has its kind, a resourceVersion, a UID and a creation time filled in. Putting what
// is there already does nothing; putting another UID under a name is a deletion and an addition.
func (t *Table[T]) Put(object T) {
	t.table.store.mu.Lock()
	defer t.table.store.mu.Unlock()
	own := shallowCopy(object)
	if pod, ok := own.(*v1.Pod); ok {
		t.table.store.runningPods[nameOf(pod)] = pod
		t.table.store.servePod(nameOf(pod))
	} else {
		t.table.serve(own)
	}
}

// Delete undoes Put.
func (t *Table[T]) Delete(namespace, name string) {
	t.table.store.mu.Lock()
	defer t.table.store.mu.Unlock()
	if key := (types.NamespacedName{Namespace: namespace, Name: name}); t.table.hasPods() {
		delete(t.table.store.runningPods, key)
		t.table.store.servePod(key)
	} else {
		t.table.withdraw(key)
	}
}

func (t *table) hasPods() bool { return t == t.store.Pods.table }

func (t *table) declare(object Object) {
	name := nameOf(object)
	if earlier := t.declared.objects[name]; earlier != nil && earlier.GetUID() != object.GetUID() {
		delete(t.statuses, name)
	}
	t.declared.put(shallowCopy(object))
	if t.hasPods() {
		t.store.servePod(name)
	} else if !t.kind.ServedAsRun {
		t.serveDeclared(object)
	}
}

func (t *table) undeclare(name types.NamespacedName) {
	delete(t.statuses, name)
	if t.declared.remove(name); t.hasPods() {
		t.store.servePod(name)
	} else if !t.kind.ServedAsRun {
		t.withdraw(name)
	}
}

func (t *table) serveDeclared(declared Object) {
	object := t.withStatus(declared)
	t.showHeld(object, t.store.entries[kinds.KeyOf(object)])
	t.serve(object)
}

func (t *table) withStatus(declared Object) Object {
	object := shallowCopy(declared)
	if status := t.statuses[nameOf(object)]; status != nil {
		status(object)
	}
	if namespace, ok := object.(*v1.Namespace); ok {
		namespace.Status = namespaceStatus(namespace)
	}
	return object
}

func (t *table) serve(object Object) {
	if added := t.served.put(object); added {
		t.settleNamespace(nameOf(object))
	}
}

func (t *table) withdraw(name types.NamespacedName) {
	if removed := t.served.remove(name); removed {
		t.settleNamespace(name)
	}
}
