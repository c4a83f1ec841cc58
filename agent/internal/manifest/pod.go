package manifest

import (
	"reflect"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// validator applies the API server's rules, and the node's options, to one object.
type validator struct {
	*findings
	opts Options
}

func (v *validator) pod(pod *v1.Pod) {
	defaultPodSpec(&pod.Spec)
	v.require(field.NewPath("spec", "containers"), len(pod.Spec.Containers) > 0)
}

func (Options) validate() error { return nil }

func checkSupport(*findings, reflect.Value, *field.Path) {}
