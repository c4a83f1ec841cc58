package kinds

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const (
	// maxReplicas bounds the pods of one workload. Those for which the node has no room still cost memory and a record.
	maxReplicas          = 1000
	defaultRevisionLimit = 10
)

func (v *Validator) replicas(path *field.Path, replicas **int32) {
	setIfZero(replicas, new(int32(1)))
	if v.nonNegative(path, *replicas); **replicas > maxReplicas {
		v.Fail(path, "unsupported: more than %d pods of one workload", maxReplicas)
	}
}

// templateMetadata keeps the labels and annotations, which are all that a template passes on.
func (v *Validator) templateMetadata(meta *metav1.ObjectMeta, path *field.Path) {
	for _, name := range setFields(*meta) {
		if name != "labels" && name != "annotations" {
			v.Warn(path.Child(name), "has no effect: a template passes on only labels and annotations")
		}
	}
	*meta = metav1.ObjectMeta{Labels: meta.Labels, Annotations: meta.Annotations}
	v.Add(metavalidation.ValidateLabels(meta.Labels, path.Child("labels")))
	v.Add(apivalidation.ValidateAnnotations(meta.Annotations, path.Child("annotations")))
}

func (v *Validator) templateSelector(selector *metav1.LabelSelector, template *v1.PodTemplateSpec, path *field.Path) {
	if !v.require(path.Child("selector"), selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0) {
		return
	}
	v.labelSelector(selector, path.Child("selector"))
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil && !parsed.Matches(labels.Set(template.Labels)) {
		v.Fail(path.Child("template", "metadata", "labels"), "must match the selector, %s", parsed)
	}
}

// longRunningPods validates what the kinds whose pods run for ever have in common.
func (v *Validator) longRunningPods(selector *metav1.LabelSelector, template *v1.PodTemplateSpec, minReadySeconds int32) {
	path := specPath.Child("template")
	v.nonNegative(specPath.Child("minReadySeconds"), &minReadySeconds)
	v.templateMetadata(&template.ObjectMeta, path.Child("metadata"))
	v.templateSelector(selector, template, specPath)
	v.podTemplate(template, path)
	if template.Spec.RestartPolicy != v1.RestartPolicyAlways {
		v.failAs(field.ErrorTypeNotSupported, path.Child("spec", "restartPolicy"), "must be Always; pods that end belong in a Job")
	}
	if template.Spec.ActiveDeadlineSeconds != nil {
		v.forbid(path.Child("spec", "activeDeadlineSeconds"), "must not be set; pods that end belong in a Job")
	}
}

func (v *Validator) revisionLimit(limit **int32) {
	setIfZero(limit, new(int32(defaultRevisionLimit)))
	v.nonNegative(specPath.Child("revisionHistoryLimit"), *limit)
}

// intOrPercent defaults and validates a number or percentage of pods, and says whether it is zero.
func (v *Validator) intOrPercent(path *field.Path, value **intstr.IntOrString, fallback intstr.IntOrString, maxPercent int) (isZero bool) {
	setIfZero(value, &fallback)
	switch n, err := intstr.GetScaledValueFromIntOrPercent(*value, 100, true); {
	case err != nil || n < 0:
		v.Fail(path, "must be a number of pods or a percentage, such as 1 or 25%%")
	case (*value).Type == intstr.String && n > maxPercent:
		v.Fail(path, "must not be more than %d%%", maxPercent)
	default:
		return n == 0
	}
	return false
}

// isRollingUpdate says whether a strategy is RollingUpdate, and refuses that one's parameters for any other.
func (v *Validator) isRollingUpdate(path *field.Path, strategy string, hasParameters bool) bool {
	isRollingUpdate := strategy == string(appsv1.RollingUpdateDeploymentStrategyType)
	if hasParameters && (strategy == string(appsv1.RecreateDeploymentStrategyType) || strategy == string(appsv1.OnDeleteStatefulSetStrategyType)) {
		v.forbid(path, "needs the type RollingUpdate")
	}
	return isRollingUpdate
}

// workloadColumns puts the name before a workload's own columns, and what it runs after them.
func workloadColumns[T Object](runs func(T) (*v1.PodTemplateSpec, *metav1.LabelSelector), own ...column[T]) []column[T] {
	ofContainers := func(field func(v1.Container) string) func(T) string {
		return func(object T) string {
			var values []string
			if template, _ := runs(object); template != nil {
				for _, c := range template.Spec.Containers {
					values = append(values, field(c))
				}
			}
			return strings.Join(values, ",")
		}
	}
	return slices.Concat([]column[T]{nameColumn[T]()}, own, []column[T]{
		ageColumn[T](),
		{"Containers", wide, ofContainers(func(c v1.Container) string { return c.Name })},
		{"Images", wide, ofContainers(func(c v1.Container) string { return c.Image })},
		{"Selector", wide, func(object T) string { _, selector := runs(object); return metav1.FormatLabelSelector(selector) }},
	})
}

func readyOf(ready int32, desired *int32) string {
	return fmt.Sprintf("%d/%d", ready, ptr.Deref(desired, 1))
}
