package workload

import (
	"maps"
	"reflect"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
)

// workload is the state of one declared object. Its exported fields are what is stored. Its methods do no I/O and read
// no clock.
type workload interface {
	object() store.Object
	// declare takes a new version of the object, with the UID and creation time that it gets if it is the first.
	declare(store.Object)
	// salvage rebuilds what it can of a lost state from the pods. It follows the first declare.
	salvage(*pass)
	// step decides which pods should exist now, and returns the object and those that it owns, with their statuses.
	step(*pass) []store.Object
	// pods returns the pods that should exist. They share memory with the state.
	pods() []*v1.Pod
}

var kinds = map[string]func() workload{
	"Deployment":            func() workload { return new(deployment) },
	"ReplicaSet":            func() workload { return new(replicaSet) },
	"ReplicationController": func() workload { return new(replicationController) },
	"DaemonSet":             func() workload { return new(daemonSet) },
	"StatefulSet":           func() workload { return new(statefulSet) },
	"Job":                   func() workload { return new(job) },
	"CronJob":               func() workload { return new(cronJob) },
}

// IsKind says whether objects of a kind are workloads.
func IsKind(kind string) bool { return kinds[kind] != nil }

// declared holds an object as its manifest has it, with the identity and generation that an API server would give it.
type declared[T store.Object] struct {
	Object T `json:"object"`
}

func (d *declared[T]) object() store.Object { return d.Object }

func (d *declared[T]) declare(next store.Object) {
	next.SetGeneration(1)
	if last := reflect.ValueOf(d.Object); !last.IsNil() {
		next.SetUID(d.Object.GetUID())
		next.SetCreationTimestamp(d.Object.GetCreationTimestamp())
		next.SetGeneration(d.Object.GetGeneration())
		spec := func(object reflect.Value) any { return object.Elem().FieldByName("Spec").Interface() }
		if !equality.Semantic.DeepEqual(spec(last), spec(reflect.ValueOf(next))) {
			next.SetGeneration(d.Object.GetGeneration() + 1)
		}
	}
	d.Object = next.(T)
}

// pass is what one step sees, and what it asks for besides pods.
type pass struct {
	now        time.Time
	resumed    time.Time          // when this process took over from an earlier one, if it has
	watched    time.Time          // since when the workers have seen what their pods do; now, while they cannot
	pods       map[string]*v1.Pod // the workload's own, by name, wanted or not
	matches    func(*v1.PodSpec) bool
	retryAfter func(failures int) time.Duration

	wake   time.Time // zero is never
	claims []*v1.PersistentVolumeClaim
	events []event
}

type event struct {
	about                 store.Object
	kind, reason, message string
}

// reached says whether a time has come. If not, there is another step when it does.
func (p *pass) reached(t time.Time) bool {
	if p.now.Before(t) && (p.wake.IsZero() || t.Before(p.wake)) {
		p.wake = t
	}
	return !p.now.Before(t)
}

// stamp is the time as an object keeps it, in whole seconds.
func (p *pass) stamp() metav1.Time { return metav1.NewTime(p.now.Truncate(time.Second)) }

func (p *pass) note(about store.Object, reason, message string) {
	p.events = append(p.events, event{about, v1.EventTypeNormal, reason, message})
}

func (p *pass) warn(about store.Object, reason, message string) {
	p.events = append(p.events, event{about, v1.EventTypeWarning, reason, message})
}

func seconds[T int32 | int64](n T) time.Duration { return time.Duration(n) * time.Second }

func controlledBy(owner store.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())}
}

// derivedUID identifies something that an object gives rise to, the same way each time.
func derivedUID(origin types.UID, name string) types.UID {
	return types.UID(uuid.NewSHA1(uuid.Nil, []byte(string(origin)+"/"+name)).String())
}

// with returns a copy of labels or annotations, with one more.
func with(pairs map[string]string, key, value string) map[string]string {
	extended := make(map[string]string, len(pairs)+1)
	maps.Copy(extended, pairs)
	extended[key] = value
	return extended
}
