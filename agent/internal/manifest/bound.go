package manifest

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// CheckBound names the fields of a cluster's pod that this node cannot honour or does not allow. The API server has
// validated the rest.
func CheckBound(pod *v1.Pod, opts Options) error {
	pod = pod.DeepCopy()
	for _, volume := range pod.Spec.Volumes {
		if volume.Projected != nil {
			for i := range volume.Projected.Sources {
				volume.Projected.Sources[i].ServiceAccountToken = nil // a cluster issues these
			}
		}
	}
	setIfZero(&pod.Spec.SecurityContext, &v1.PodSecurityContext{})
	v, path := validator{findings: new(findings), opts: opts}, field.NewPath("spec")
	checkSupport(v.findings, reflect.ValueOf(pod.Spec), path)
	v.podSecurityContext(&pod.Spec, path)
	v.podSecurityStandard(&v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}, nil)
	if len(v.errors) == 0 {
		return nil
	}
	var faults []string
	for _, problem := range v.errors {
		faults = append(faults, problem.Field+": "+problem.Cause)
	}
	slices.Sort(faults)
	return errors.New(strings.Join(faults, "; "))
}
