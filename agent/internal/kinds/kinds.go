// Package kinds has one registration for each kind of object that minilet knows. The store, admission and the API all
// follow from it, so adding a kind is one file here.
//
// A kind's file is named after it. The files named pod_* hold the rules of a pod's spec, which the workloads share.
package kinds

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Object is a pointer to a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// MetaOf returns an object's own metadata, not a copy.
func MetaOf(object Object) *metav1.ObjectMeta {
	return object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
}

// Key identifies an object.
type Key struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// KeyOf goes by an object's Go type, so its kind need not be filled in.
func KeyOf(object Object) Key { return Key{Of(object).Kind, object.GetNamespace(), object.GetName()} }

// String returns a key as "Pod default/web".
func (k Key) String() string { return k.Kind + " " + strings.TrimPrefix(k.Namespace+"/"+k.Name, "/") }

// Compare orders keys by kind, namespace and name.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Kind, other.Kind), cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.Name, other.Name))
}

// Kind is all that is particular to one kind of object.
type Kind struct {
	schema.GroupVersionKind
	Plural     string
	ShortNames []string
	Categories []string
	Namespaced bool
	// ValidName is the format of a name: a DNS subdomain unless the registration gives another.
	ValidName apivalidation.ValidateNameFunc
	// History is how many changes the store remembers for watchers.
	History int
	// ServedAsRun is set if the API shows what runs, as its runner puts it in the store, and not what is declared.
	ServedAsRun bool
	// Retained is set if an object outlives its file, until it is deleted by name.
	Retained bool
	// SavedLazily is set if an update is worth no write to the disk of its own. It is saved with the next that is.
	SavedLazily bool
	// Transient is set if objects come only by request, and are kept for a while in memory.
	Transient bool
	// CreatedByUpdate is set if a PUT of an object that does not exist creates it.
	CreatedByUpdate bool
	// NeedsVersion is set if an update must name the resourceVersion that it replaces.
	NeedsVersion bool
	// Graceful is set if the deletion of an object by request only marks it. Its controller ends it, and then reaps it.
	Graceful bool
	// NamedByPath is set if names may hold slashes.
	NamedByPath bool
	// Scalable is set if `kubectl scale` knows the kind.
	Scalable bool
	// Optional is set if a file's other objects run without one of this kind. An invalid one is skipped, with warnings.
	Optional bool
	// Older, if set, is another API version in which objects may come.
	Older *OlderVersion

	// Columns, Fields and Notes come from the registration's listing.
	Columns []Column
	// Fields reads what a field selector may ask for.
	Fields map[string]func(Object) string
	// Notes, if set, gives what the CLI prints under an object's row.
	Notes func(Object) []metav1.TableRowCondition

	// PrepareUpdate, if set, takes out of an edited object what is only served, and not declared. It comes before admission.
	PrepareUpdate func(declared, served, edited Object) *field.Error

	goType         reflect.Type
	validate       func(*Validator, Object)
	validateUpdate func(v *Validator, old, updated Object)
	inFile         func(*Validator, Object)
	pods           func(Object) Pods
}

// OlderVersion is an earlier form of a kind. Its objects are converted before they are admitted.
type OlderVersion struct {
	schema.GroupVersion
	New     func() Object
	ToOlder func(Object) Object
	// FromOlder takes what the older form cannot say from the current object, which may be nil.
	FromOlder func(older, current Object) Object
}

// rules is the part of a registration that depends on the kind's Go type. Every field is optional.
type rules[T Object] struct {
	// support covers the API types that come with this kind.
	support supportTable
	// validate applies the defaults and checks the result. Without it, no source may declare the kind.
	validate func(*Validator, T)
	// validateUpdate refuses the changes that Kubernetes refuses. Both objects are valid and have their defaults.
	validateUpdate func(v *Validator, old, updated T)
	// inFile does what only a file's object needs, before validate.
	inFile func(*Validator, T)
	// pods describes the pods that an object runs.
	pods    func(T) Pods
	listing listing[T]
}

// inAll is the category of what `get all` lists.
var inAll = []string{"all"}

// How many changes the store remembers. A watcher that falls further behind has to list again.
const (
	longHistory = 512
	// For kinds that change far less often than pods.
	shortHistory = 128
	// For kinds whose status changes often, and of which only the latest matters.
	bulkyHistory = 32
)

// New returns an empty object of the kind.
func (k *Kind) New() Object { return reflect.New(k.goType.Elem()).Interface().(Object) }

// Declarable says whether a source may declare objects of the kind. The others only report.
func (k *Kind) Declarable() bool { return k.validate != nil }

var (
	all    []*Kind
	byName = map[string]*Kind{}
	byType = map[reflect.Type]*Kind{}
)

func register[T Object](k Kind, r rules[T]) {
	k.goType = reflect.TypeFor[T]()
	if k.ValidName == nil {
		k.ValidName = apivalidation.NameIsDNSSubdomain
	}
	if r.validate != nil {
		k.validate = func(v *Validator, object Object) { r.validate(v, object.(T)) }
	}
	if r.validateUpdate != nil {
		k.validateUpdate = func(v *Validator, old, updated Object) { r.validateUpdate(v, old.(T), updated.(T)) }
	}
	if r.inFile != nil {
		k.inFile = func(v *Validator, object Object) { r.inFile(v, object.(T)) }
	}
	k.pods = untyped(r.pods)
	r.listing.addTo(&k)
	maps.Copy(support, r.support)
	all, byName[k.Kind], byType[k.goType] = append(all, &k), &k, &k
	slices.SortFunc(all, func(a, b *Kind) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Plural, b.Plural)) })
}

// untyped lets a function of one kind's objects be called with an Object. nil stays nil.
func untyped[T Object, R any](f func(T) R) func(Object) R {
	if f == nil {
		return nil
	}
	return func(object Object) R { return f(object.(T)) }
}

// All returns every kind, by group and then by plural.
func All() []*Kind { return all }

// Named returns the kind with a name such as "Pod", or nil.
func Named(name string) *Kind { return byName[name] }

// For returns the kind of a Go type.
func For[T Object]() *Kind { return byType[reflect.TypeFor[T]()] }

// Of returns an object's kind.
func Of(object Object) *Kind { return byType[reflect.TypeOf(object)] }

// InFile does what a file's object needs before Validator.Object.
func (v *Validator) InFile(object Object) {
	if inFile := Of(object).inFile; inFile != nil {
		inFile(v, object)
	}
}
