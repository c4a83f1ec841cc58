package store

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// Table holds the objects of one kind, by namespace and name.
type Table[T Object] struct {
	kind     schema.GroupVersionKind
	revision *atomic.Int64 // shared by the store's tables
	// resized is called, with mu released, after an object has come or gone.
	resized func(types.NamespacedName)

	mu      sync.RWMutex
	objects map[types.NamespacedName]T
	sizes   map[string]int // how many objects each namespace has, if any
	log     changeLog[T]
}

func newTable[T Object](kind schema.GroupVersionKind, revision *atomic.Int64, history int) *Table[T] {
	return &Table[T]{
		kind:     kind,
		revision: revision,
		resized:  func(types.NamespacedName) {},
		objects:  map[types.NamespacedName]T{},
		sizes:    map[string]int{},
		log:      changeLog[T]{limit: history, floor: Version(revision.Load()), grown: make(chan struct{})},
	}
}

// Kind is the kind of the table's objects.
func (t *Table[T]) Kind() schema.GroupVersionKind { return t.kind }

// Put stores an object, which the caller may go on reading but must not change. The stored version has its kind, a
// resourceVersion, a UID and a creation time filled in. Storing what is there already does nothing; storing another
// UID under a name is a deletion and an addition.
func (t *Table[T]) Put(object T) {
	t.mu.Lock()
	added := t.put(object)
	t.mu.Unlock()
	if added {
		t.resized(keyOf(object))
	}
}

func (t *Table[T]) put(object T) (added bool) {
	key := keyOf(object)
	object = shallowCopy(object)
	object.GetObjectKind().SetGroupVersionKind(t.kind)

	previous, exists := t.objects[key]
	if exists && (object.GetUID() == "" || object.GetUID() == previous.GetUID()) {
		identify(object, previous.GetUID(), previous.GetCreationTimestamp())
		object.SetResourceVersion(previous.GetResourceVersion())
		if !equality.Semantic.DeepEqual(object, previous) {
			t.commit(Change[T]{Type: watch.Modified, Object: object, Previous: previous})
			t.objects[key] = object
		}
		return false
	}
	t.remove(key)
	identify(object, uuid.NewUUID(), metav1.Now())
	t.commit(Change[T]{Type: watch.Added, Object: object})
	t.objects[key] = object
	t.sizes[key.Namespace]++
	return !exists
}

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

// Delete removes an object, if it is there.
func (t *Table[T]) Delete(namespace, name string) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	t.mu.Lock()
	removed := t.remove(key)
	t.mu.Unlock()
	if removed {
		t.resized(key)
	}
}

func (t *Table[T]) remove(key types.NamespacedName) (removed bool) {
	last, exists := t.objects[key]
	if exists {
		delete(t.objects, key)
		if t.sizes[key.Namespace]--; t.sizes[key.Namespace] == 0 {
			delete(t.sizes, key.Namespace)
		}
		t.commit(Change[T]{Type: watch.Deleted, Object: shallowCopy(last), Previous: last})
	}
	return exists
}

// commit gives a change, whose object nobody else has seen yet, the next version.
func (t *Table[T]) commit(change Change[T]) {
	change.version = Version(t.revision.Add(1))
	change.Object.SetResourceVersion(change.version.String())
	t.log.append(change)
}

// Get looks up one object. The namespace of a cluster-scoped object is "".
func (t *Table[T]) Get(namespace, name string) (T, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	object, ok := t.objects[types.NamespacedName{Namespace: namespace, Name: name}]
	return object, ok
}

// List returns the objects of a namespace, or of all for "", sorted by namespace and name.
func (t *Table[T]) List(namespace string) []T {
	objects, _ := t.Snapshot(namespace)
	return objects
}

// Snapshot is List, with the version from which Watch reports all that happens afterwards.
func (t *Table[T]) Snapshot(namespace string) ([]T, Version) {
	var objects []T
	t.mu.RLock()
	for key, object := range t.objects {
		if namespace == "" || key.Namespace == namespace {
			objects = append(objects, object)
		}
	}
	// The table's own changes take their versions under its lock, so none can be missing below this one.
	version := Version(t.revision.Load())
	t.mu.RUnlock()

	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, version
}

// Version is a resourceVersion: a place in the sequence of all the store's changes.
type Version int64

func (v Version) String() string { return strconv.FormatInt(int64(v), 10) }

func keyOf(object Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// identify fills in the UID and creation time of an object that brought none.
func identify(object Object, uid types.UID, created metav1.Time) {
	if object.GetUID() == "" {
		object.SetUID(uid)
	}
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(created)
	}
}

// shallowCopy lets the table set metadata on an object that others are reading, without paying for a DeepCopy.
func shallowCopy[T Object](object T) T {
	original := reflect.ValueOf(object).Elem()
	clone := reflect.New(original.Type())
	clone.Elem().Set(original)
	copied, _ := reflect.TypeAssert[T](clone)
	return copied
}
