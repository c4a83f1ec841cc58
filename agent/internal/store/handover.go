package store

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// This file has what only an object's controller may do to it, whatever its source.

// Transfer declares an object that brings its own UID, in place of any of its name. It has no state yet. Unlike a Put it
// deletes nothing that depends on the old entry, so an object can go from one owner to another while it runs.
func (tx *Tx) Transfer(to Source, object Object) {
	object = shallowCopy(object)
	object.GetObjectKind().SetGroupVersionKind(kinds.Of(object).GroupVersionKind)
	object.SetResourceVersion("")
	tx.set(kinds.KeyOf(object), Entry{Source: to, Object: object, StateLost: tx.lost && !to.IsDerived()})
}

// Recreate gives a declared object a new UID. What it owns is passed on to that, since nobody has asked for its deletion.
func (tx *Tx) Recreate(key Key) {
	entry, ok := tx.Get(key)
	if !ok {
		return
	}
	last := entry.Object.GetUID()
	entry.Object = WithoutIdentity(entry.Object)
	giveIdentity(entry.Object, nil)
	tx.set(key, entry)
	for _, dependent := range tx.dependentsOf(last) {
		tx.editMetadata(dependent, func(meta *metav1.ObjectMeta) {
			meta.OwnerReferences = slices.Clone(meta.OwnerReferences)
			meta.OwnerReferences[slices.IndexFunc(meta.OwnerReferences, refersTo(last))].UID = entry.Object.GetUID()
		})
	}
}

// Reap removes an object of a Graceful kind, once its controller has ended it. Its finalizers are for the caller to heed.
func (tx *Tx) Reap(key Key) {
	if tx.entry(key) != nil {
		tx.remove(key)
	}
}

// SetGracePeriod begins the deletion of a pod with another grace period than its own, or shortens the one under way.
// Other objects have none.
func (tx *Tx) SetGracePeriod(key Key, seconds int64) {
	entry, _ := tx.Get(key)
	if pod, ok := entry.Object.(*v1.Pod); ok && (pod.DeletionGracePeriodSeconds == nil || seconds < *pod.DeletionGracePeriodSeconds) {
		entry.Object = withGracePeriod(pod, seconds)
		tx.set(key, entry)
	}
}

// awaitsReaping says that a deletion only marks an object, whether or not it has finalizers.
func (e *Entry) awaitsReaping() bool {
	return kinds.Of(e.Object).Graceful && (e.Source == API || e.Source == Retained)
}

// markedAsDeleted returns a copy of an object with a deletionTimestamp. A pod's is the end of its grace period.
func markedAsDeleted(object Object) Object {
	if pod, ok := object.(*v1.Pod); ok {
		return withGracePeriod(pod, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, v1.DefaultTerminationGracePeriodSeconds))
	}
	object = shallowCopy(object)
	if generation := object.GetGeneration(); generation > 0 { // a controller that overlooks other changes still hears of this one
		object.SetGeneration(generation + 1)
	}
	object.SetDeletionTimestamp(new(metav1.Now().Rfc3339Copy()))
	object.SetDeletionGracePeriodSeconds(new(int64(0)))
	return object
}

func withGracePeriod(pod *v1.Pod, seconds int64) *v1.Pod {
	const century = 100 * 365 * 24 * 60 * 60 // more would overflow a Duration
	marked := *pod
	marked.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(time.Duration(min(seconds, century)) * time.Second)).Rfc3339Copy())
	marked.DeletionGracePeriodSeconds = &seconds
	return &marked
}
