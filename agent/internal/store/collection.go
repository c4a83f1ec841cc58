package store

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// Version is a resourceVersion: a place in the sequence of all the store's changes.
type Version int64

func (v Version) String() string { return strconv.FormatInt(int64(v), 10) }

// View reads and watches objects of one kind.
type View[T Object] struct{ collection *collection }

// Kind is the kind of the objects.
func (v View[T]) Kind() schema.GroupVersionKind { return v.collection.kind.GroupVersionKind }

// Get looks up one object. The namespace of a cluster-scoped object is "".
func (v View[T]) Get(namespace, name string) (T, bool) {
	v.collection.store.mu.RLock()
	defer v.collection.store.mu.RUnlock()
	object, ok := v.collection.objects[types.NamespacedName{Namespace: namespace, Name: name}].(T)
	return object, ok
}

// Len counts the objects of all namespaces.
func (v View[T]) Len() int {
	v.collection.store.mu.RLock()
	defer v.collection.store.mu.RUnlock()
	return len(v.collection.objects)
}

// List returns the objects of a namespace, or of all for "", sorted by namespace and name.
func (v View[T]) List(namespace string) []T {
	objects, _ := v.Snapshot(namespace)
	return objects
}

// Snapshot is List, with the version from which Watch reports all that happens afterwards.
func (v View[T]) Snapshot(namespace string) ([]T, Version) {
	var objects []T
	s := v.collection.store
	s.mu.RLock()
	for name, object := range v.collection.objects {
		if namespace == "" || name.Namespace == namespace {
			objects = append(objects, object.(T))
		}
	}
	version := s.version
	s.mu.RUnlock()

	slices.SortFunc(objects, func(a, b T) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, version
}

// collection is objects by name, and their recent changes. It belongs to the store's lock.
type collection struct {
	store   *Store
	kind    *kinds.Kind
	objects map[types.NamespacedName]Object
	sizes   map[string]int // how many objects each namespace has, if any
	log     changeLog
}

func newCollection(s *Store, kind *kinds.Kind) *collection {
	return &collection{
		store: s, kind: kind, objects: map[types.NamespacedName]Object{}, sizes: map[string]int{},
		log: changeLog{limit: kind.History, floor: s.version, grown: make(chan struct{})},
	}
}

// put takes an object that nobody else has seen yet.
func (c *collection) put(object Object) (added bool) {
	name := nameOf(object)
	object.GetObjectKind().SetGroupVersionKind(c.kind.GroupVersionKind)
	previous, exists := c.objects[name]
	if exists && (object.GetUID() == "" || object.GetUID() == previous.GetUID()) {
		identify(object, previous.GetUID(), previous.GetCreationTimestamp())
		object.SetResourceVersion(previous.GetResourceVersion())
		if !equality.Semantic.DeepEqual(object, previous) {
			c.commit(watch.Modified, object, previous)
			c.objects[name] = object
		}
		return false
	}
	c.remove(name)
	identify(object, uuid.NewUUID(), metav1.Now())
	c.commit(watch.Added, object, nil)
	c.objects[name] = object
	c.sizes[name.Namespace]++
	return !exists
}

func (c *collection) remove(name types.NamespacedName) (removed bool) {
	last, exists := c.objects[name]
	if exists {
		delete(c.objects, name)
		if c.sizes[name.Namespace]--; c.sizes[name.Namespace] == 0 {
			delete(c.sizes, name.Namespace)
		}
		c.store.collector.noteGone(c.store.indexes.byOwner[last.GetUID()])
		c.commit(watch.Deleted, shallowCopy(last), last)
	}
	return exists
}

// commit gives a change the next version.
func (c *collection) commit(event watch.EventType, object, previous Object) {
	c.store.version++
	object.SetResourceVersion(c.store.version.String())
	c.log.append(Change[Object]{event, object, previous, c.store.version})
}

func nameOf(object Object) types.NamespacedName {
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

// shallowCopy lets the store set metadata on an object that others are reading, without paying for a DeepCopy.
func shallowCopy(object Object) Object {
	original := reflect.ValueOf(object).Elem()
	clone := reflect.New(original.Type())
	clone.Elem().Set(original)
	return clone.Interface().(Object)
}
