// Package admit decides whether an object may go into the store, in the same way for every source. It knows nothing of
// files or lines: each error and warning names a field.
package admit

import (
	"reflect"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// FromFile is Admit for an object that a file declares. Such an object follows its file alone: each edit replaces it
// whole, and nothing else holds it, owns it or manages its fields.
func FromFile(object kinds.Object, policy Policy) (errs, warnings field.ErrorList) {
	var v kinds.Validator
	meta, path := kinds.MetaOf(object), field.NewPath("metadata")
	if len(meta.Finalizers) > 0 {
		v.Warn(path.Child("finalizers"), "has no effect: an object goes when its declaration does")
	}
	if len(meta.OwnerReferences) > 0 {
		v.Warn(path.Child("ownerReferences"), "has no effect: an object stays as long as its declaration does")
	}
	meta.Finalizers, meta.OwnerReferences, meta.ManagedFields = nil, nil, nil
	v.InFile(object)
	errs, warnings = Admit(nil, object, policy)
	return errs, append(v.Warnings, warnings...)
}

// Admit completes an object in place and validates it. It drops what only a server may set, refuses the fields that
// minilet does not support, applies the kind's defaults and rules, and then the node's policy.
//
// old is the admitted object that this one updates, or nil if this one is new. The source has
// chosen the name and the namespace. kinds.Message gives the text of an error or a warning.
func Admit(old, object kinds.Object, policy Policy) (errs, warnings field.ErrorList) {
	var v kinds.Validator
	kind := kinds.Of(object)
	if !kind.Declarable() {
		v.Fail(field.NewPath("kind"), "unsupported kind %s", kind.Kind)
		return v.Errors, nil
	}
	object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
	if status := reflect.ValueOf(object).Elem().FieldByName("Status"); status.IsValid() {
		status.SetZero()
	}
	admitMetadata(&v, kind, object)
	v.Object(object)
	if pods, ok := kinds.PodsIn(object); ok {
		policy.checkSpec(&v, pods.Spec, pods.Path)
		policy.checkSecurityStandard(&v, pods, pods.Path)
	}
	if old != nil && len(v.Errors) == 0 {
		v.Update(old, object)
	}
	return v.Errors, v.Warnings
}

var standardFinalizers = []string{"kubernetes", metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}

// admitMetadata keeps what a user may set, and validates it. The rest comes with objects exported from a cluster.
func admitMetadata(v *kinds.Validator, kind *kinds.Kind, object kinds.Object) {
	meta, path := kinds.MetaOf(object), field.NewPath("metadata")
	*meta = metav1.ObjectMeta{
		Name: meta.Name, GenerateName: meta.GenerateName, Namespace: meta.Namespace, Labels: meta.Labels, Annotations: meta.Annotations,
		Finalizers: meta.Finalizers, OwnerReferences: meta.OwnerReferences, ManagedFields: meta.ManagedFields,
	}
	if !kind.Namespaced {
		meta.Namespace = ""
	}
	checked := *meta
	checked.ManagedFields = nil // the field manager replaces those that it cannot read
	v.Add(apivalidation.ValidateObjectMeta(&checked, kind.Namespaced, kind.ValidName, path))
	for i, name := range meta.Finalizers {
		if !strings.Contains(name, "/") && !slices.Contains(standardFinalizers, name) {
			v.Fail(path.Child("finalizers").Index(i), "needs a domain, as in example.com/%s", name)
		}
	}
}
