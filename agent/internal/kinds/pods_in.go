package kinds

import (
	"iter"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Pods is what a Pod or a workload says of its pods.
type Pods struct {
	Spec        *v1.PodSpec
	Template    *v1.PodTemplateSpec // nil for a Pod
	Path        *field.Path         // of Spec, in the object
	Labels      map[string]string
	Annotations map[string]string
	Replicas    int32 // how many are meant to keep running
	Owned       bool  // by a workload, which adds labels of its own
}

// IsWorkload says whether the kind makes pods from a template.
func (k *Kind) IsWorkload() bool { return k.pods != nil && k != For[*v1.Pod]() }

// Workloads returns the kinds that make pods from a template, in the order of All.
func Workloads() []*Kind {
	return slices.DeleteFunc(slices.Clone(all), func(k *Kind) bool { return !k.IsWorkload() })
}

// PodsIn finds an object's pods. If it has none, Spec is nil.
func PodsIn(object Object) (pods Pods, ok bool) {
	if kind := Of(object); kind != nil && kind.pods != nil {
		pods = kind.pods(object)
	}
	return pods, pods.Spec != nil
}

// templatePods describes the pods of a template, which is a field of the struct at parent.
func templatePods(parent *field.Path, template *v1.PodTemplateSpec, replicas int32) Pods {
	if template == nil {
		return Pods{}
	}
	return Pods{
		Spec: &template.Spec, Path: parent.Child("template", "spec"), Labels: template.Labels, Annotations: template.Annotations,
		Template: template, Replicas: replicas, Owned: true,
	}
}

// Containers yields the init containers and then the others, of a spec that stands at path.
func Containers(spec *v1.PodSpec, path *field.Path) iter.Seq2[*field.Path, *v1.Container] {
	return func(yield func(*field.Path, *v1.Container) bool) {
		for i := range spec.InitContainers {
			if !yield(path.Child("initContainers").Index(i), &spec.InitContainers[i]) {
				return
			}
		}
		for i := range spec.Containers {
			if !yield(path.Child("containers").Index(i), &spec.Containers[i]) {
				return
			}
		}
	}
}
