package request

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// keepOwnAnnotations undoes a request's changes to minilet's annotations, which come along with any copy of an object. It
// also drops those that a controller only shows, such as a Deployment's revision, so that sending them back is no change.
func keepOwnAnnotations(w *Write) (warnings field.ErrorList) {
	var served, declared map[string]string
	if w.Served != nil {
		served = w.Served.GetAnnotations()
	}
	if w.Entry.Object != nil {
		declared = w.Entry.Object.GetAnnotations()
	}
	var v kinds.Validator
	meta := kinds.MetaOf(w.Object)
	meta.Annotations = maps.Clone(meta.Annotations)
	for _, name := range slices.Sorted(maps.Keys(meta.Annotations)) {
		shown, isShown := served[name]
		_, isDeclared := declared[name]
		echoed := isShown && shown == meta.Annotations[name]
		if store.IsReserved(name) && !echoed {
			v.Warn(metadataPath.Child("annotations").Key(name), "is dropped: only minilet sets it")
		}
		if store.IsReserved(name) || echoed && !isDeclared {
			delete(meta.Annotations, name)
		}
	}
	for name, value := range declared {
		if store.IsReserved(name) {
			metav1.SetMetaDataAnnotation(meta, name, value)
		}
	}
	for _, annotations := range templateAnnotations(w.Object) {
		maps.DeleteFunc(annotations, func(name, _ string) bool {
			if store.IsReserved(name) {
				v.Warn(field.NewPath("spec"), "a template's annotation %s is dropped: only minilet sets it", name)
			}
			return store.IsReserved(name)
		})
	}
	return v.Warnings
}

// templateAnnotations are those that an object passes on to what is made from it.
func templateAnnotations(object store.Object) (all []map[string]string) {
	switch object := object.(type) {
	case *batchv1.CronJob:
		all = append(all, object.Spec.JobTemplate.Annotations)
	case *appsv1.StatefulSet:
		for _, claim := range object.Spec.VolumeClaimTemplates {
			all = append(all, claim.Annotations)
		}
	}
	if pods, ok := kinds.PodsIn(object); ok && kinds.Of(object).Kind != "Pod" {
		all = append(all, pods.Annotations)
	}
	return all
}
