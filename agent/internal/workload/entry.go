package workload

import (
	"bytes"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/store"
)

const (
	retryPeriod = 5 * time.Second
	// Timers do not notice when the clock is set, or the host sleeps.
	longestWait = time.Minute
)

// entry is a workload, and what has been done for it. It belongs to the Controller's lock.
type entry struct {
	*Controller
	key     Key
	state   workload
	saved   []byte       // the state as the disk has it
	lost    bool         // it has recovered pods, but no record
	heard   bool         // it has been declared to this process
	resumed time.Time    // when that was, if it had a record by then
	unsaved store.Object // a declaration that the state lacks

	declared map[string]*v1.Pod // nil before the first time
	shown    map[Key]store.Object
}

// sync takes a step and acts on it. deleted names a pod that a user is deleting, if any.
func (e *entry) sync(deleted string) error {
	p := e.newPass(deleted)
	if e.unsaved != nil {
		e.state.declare(e.unsaved)
	}
	if e.lost && e.saved == nil {
		e.state.salvage(p)
	}
	about, objects := reference(e.state.object()), e.state.step(p)
	changed, err := e.save()
	if err != nil {
		err = fmt.Errorf("the state of %s %s cannot be saved, so its pods stay as they are: %w", e.key.Kind, e.key.Name, err)
		e.Store.Record(about, v1.EventTypeWarning, "FailedSave", err.Error())
		e.due.AddAfter(e.key, retryPeriod)
		if e.restore(); e.saved != nil {
			e.declarePods()
		}
		return err
	}
	e.unsaved = nil
	e.makeClaims(p)
	if changed || e.declared == nil {
		e.declarePods()
	}
	for name, pod := range p.pods {
		if e.declared[name] == nil && pod.DeletionTimestamp == nil { // recovered, after a crash before its withdrawal
			e.names.withdrawOwned(nameOf(pod))
		}
	}
	e.show(objects)
	for _, event := range p.events {
		e.Store.Record(reference(event.about), event.kind, event.reason, event.message)
	}
	if !p.wake.IsZero() {
		e.due.AddAfter(e.key, min(p.wake.Sub(e.now()), longestWait))
	}
	return nil
}

func (e *entry) newPass(deleted string) *pass {
	for name := range e.declared {
		e.expect(e.key, name)
	}
	p := &pass{now: e.now(), resumed: e.resumed, watched: e.watchedSince(), pods: e.observe(e.key), matches: e.Node.Matches, retryAfter: e.RetryAfter}
	if pod := p.pods[deleted]; pod != nil {
		marked := *pod
		marked.DeletionTimestamp = new(p.stamp())
		p.pods[deleted] = &marked
	}
	return p
}

func (e *entry) save() (changed bool, err error) {
	encoded, err := encode(e.key, e.state)
	if err != nil || bytes.Equal(encoded, e.saved) {
		return false, err
	}
	if err = durable.Write(e.archive.path(e.key), encoded); err == nil {
		e.saved = encoded
	}
	return true, err
}

// restore takes the state back to what the disk has.
func (e *entry) restore() {
	if e.state = kinds[e.key.Kind](); e.saved != nil {
		_, e.state, _ = decode(e.saved) // it has been encoded or decoded before
	}
}

func (e *entry) makeClaims(p *pass) {
	for _, claim := range p.claims {
		if _, exists := e.Store.Claims.Get(claim.Namespace, claim.Name); exists {
			continue
		}
		e.mu.Beat()
		if err := e.MakeClaim(claim); err != nil {
			p.warn(e.state.object(), "FailedCreate", err.Error())
			p.reached(p.now.Add(retryPeriod))
		}
	}
}

func (e *entry) declarePods() {
	owner, pods := e.state.object(), e.state.pods()
	wanted := make(map[string]*v1.Pod, len(pods))
	for _, pod := range pods {
		pod.Annotations = with(pod.Annotations, ownerAnnotation, e.key.Kind+"/"+e.key.Name)
		pod.Annotations[store.FileAnnotation] = owner.GetAnnotations()[store.FileAnnotation]
		wanted[pod.Name] = pod
	}
	e.withdrawPods(wanted)
	for _, pod := range pods {
		// A member's spec changes only with its revision, which is a label.
		if last := e.declared[pod.Name]; last != nil && equality.Semantic.DeepEqual(last.ObjectMeta, pod.ObjectMeta) {
			continue
		}
		if !e.names.declareOwned(pod.DeepCopy()) {
			e.Store.Record(reference(owner), v1.EventTypeWarning, "FailedCreate", fmt.Sprintf("A Pod manifest has the name %s; rename or remove it", pod.Name))
		}
	}
	e.declared = wanted
}

func (e *entry) withdrawPods(except map[string]*v1.Pod) {
	for name := range e.declared {
		if except[name] == nil {
			e.names.withdrawOwned(types.NamespacedName{Namespace: e.key.Namespace, Name: name})
		}
	}
}

func (e *entry) remove() {
	e.mu.Beat()
	if err := durable.Remove(e.archive.path(e.key)); err != nil {
		e.Store.Record(e.Node.Reference(), v1.EventTypeWarning, "FailedSave", fmt.Sprintf("The record of %s %s stays until the next start: %v", e.key.Kind, e.key.Name, err))
	}
	e.withdrawPods(nil)
	e.show(nil)
	delete(e.entries, e.key)
}

// show puts objects in the store, in order, and removes those of the time before that are not among them.
func (e *entry) show(objects []store.Object) {
	shown := make(map[Key]store.Object, len(objects))
	for _, object := range objects {
		key := keyOf(object)
		shown[key] = object
		delete(e.shown, key)
		e.mirror(object, true)
	}
	for _, object := range e.shown {
		e.mirror(object, false)
	}
	e.shown = shown
}

func (e *entry) mirror(object store.Object, present bool) {
	switch object := object.(type) {
	case *appsv1.Deployment:
		mirror(e.Store.Deployments, object, present)
	case *appsv1.ReplicaSet:
		mirror(e.Store.ReplicaSets, object, present)
	case *v1.ReplicationController:
		mirror(e.Store.ReplicationControllers, object, present)
	case *appsv1.DaemonSet:
		mirror(e.Store.DaemonSets, object, present)
	case *appsv1.StatefulSet:
		mirror(e.Store.StatefulSets, object, present)
	case *batchv1.Job:
		mirror(e.Store.Jobs, object, present)
	case *batchv1.CronJob:
		mirror(e.Store.CronJobs, object, present)
	}
}

func mirror[T store.Object](table *store.Table[T], object T, present bool) {
	if present {
		table.Put(object)
	} else {
		table.Delete(object.GetNamespace(), object.GetName())
	}
}

func keyOf(object store.Object) Key {
	return Key{object.GetObjectKind().GroupVersionKind().Kind, object.GetNamespace(), object.GetName()}
}

func reference(object store.Object) v1.ObjectReference {
	apiVersion, kind := object.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return v1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID()}
}
