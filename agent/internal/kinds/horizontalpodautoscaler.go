package kinds

import (
	"fmt"
	"math"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// OnlyResourceMetrics says why an autoscaler's other metrics cannot be read.
const OnlyResourceMetrics = "only the CPU and memory of pods are measured"

func init() {
	register(Kind{
		GroupVersionKind: autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"),
		Plural:           "horizontalpodautoscalers", ShortNames: []string{"hpa"}, Categories: inAll,
		Namespaced: true, History: bulkyHistory, Optional: true,
		Older: autoscalerV1(),
	}, rules[*autoscalingv2.HorizontalPodAutoscaler]{
		support: supportTable{
			"HorizontalPodAutoscalerSpec":     {honoured("scaleTargetRef minReplicas maxReplicas metrics behavior")},
			"CrossVersionObjectReference":     {honoured("apiVersion kind name")},
			"MetricSpec":                      {honoured("type resource containerResource"), warned("pods object external", OnlyResourceMetrics)},
			"ResourceMetricSource":            {honoured("name target")},
			"ContainerResourceMetricSource":   {honoured("name container target")},
			"MetricTarget":                    {honoured("type averageUtilization averageValue"), warned("value", "a resource's target is an average")},
			"HorizontalPodAutoscalerBehavior": {honoured("scaleUp scaleDown")},
			"HPAScalingRules":                 {honoured("stabilizationWindowSeconds selectPolicy policies tolerance")},
			"HPAScalingPolicy":                {honoured("type value periodSeconds")},
		},
		validate: (*Validator).autoscaler,
		listing:  autoscalerListing(),
	})
}

func onCPU(percent int32) []autoscalingv2.MetricSpec {
	return []autoscalingv2.MetricSpec{{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
		Name: v1.ResourceCPU, Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
	}}}
}

func defaultAutoscaler(spec *autoscalingv2.HorizontalPodAutoscalerSpec) {
	const defaultUtilization, period = 80, 15
	if setIfZero(&spec.MinReplicas, new(int32(1))); len(spec.Metrics) == 0 {
		spec.Metrics = onCPU(defaultUtilization)
	}
	if spec.Behavior == nil {
		return
	}
	complete := func(rules **autoscalingv2.HPAScalingRules, policies ...autoscalingv2.HPAScalingPolicy) {
		setIfZero(rules, &autoscalingv2.HPAScalingRules{})
		if setIfZero(&(*rules).SelectPolicy, new(autoscalingv2.MaxChangePolicySelect)); (*rules).Policies == nil {
			(*rules).Policies = policies
		}
	}
	all := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: period}
	complete(&spec.Behavior.ScaleUp, autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: period}, all)
	complete(&spec.Behavior.ScaleDown, all)
	setIfZero(&spec.Behavior.ScaleUp.StabilizationWindowSeconds, new(int32(0)))
}

func (v *Validator) autoscaler(autoscaler *autoscalingv2.HorizontalPodAutoscaler) {
	spec := &autoscaler.Spec
	defaultAutoscaler(spec)
	target := specPath.Child("scaleTargetRef")
	if kind := Named(spec.ScaleTargetRef.Kind); v.require(target.Child("kind"), spec.ScaleTargetRef.Kind != "") && (kind == nil || !kind.Scalable) {
		v.Warn(target.Child("kind"), "has no effect: a %s cannot be scaled here", spec.ScaleTargetRef.Kind)
	}
	if ref := spec.ScaleTargetRef; ref.Kind != "ReplicationController" && !strings.Contains(ref.APIVersion, "/") {
		v.Fail(target.Child("apiVersion"), "must name the target's API group, as in apps/v1")
	}
	v.require(target.Child("name"), spec.ScaleTargetRef.Name != "")
	within(v, specPath.Child("minReplicas"), spec.MinReplicas, 1, maxReplicas)
	within(v, specPath.Child("maxReplicas"), &spec.MaxReplicas, max(*spec.MinReplicas, 1), math.MaxInt32)
	if spec.MaxReplicas > maxReplicas {
		v.Warn(specPath.Child("maxReplicas"), "is not reached: one workload has at most %d pods", maxReplicas)
	}
	for i, metric := range spec.Metrics {
		v.metric(metric, specPath.Child("metrics").Index(i))
	}
	if spec.Behavior != nil {
		v.scalingRules(spec.Behavior.ScaleUp, specPath.Child("behavior", "scaleUp"))
		v.scalingRules(spec.Behavior.ScaleDown, specPath.Child("behavior", "scaleDown"))
	}
}

// MostReplicas is as far as an autoscaler may go.
func MostReplicas(spec *autoscalingv2.HorizontalPodAutoscalerSpec) int32 {
	return min(spec.MaxReplicas, maxReplicas)
}

func (v *Validator) metric(metric autoscalingv2.MetricSpec, path *field.Path) {
	types := []autoscalingv2.MetricSourceType{"ContainerResource", "External", "Object", "Pods", "Resource"}
	names := []string{"containerResource", "external", "object", "pods", "resource"}
	set := []bool{metric.ContainerResource != nil, metric.External != nil, metric.Object != nil, metric.Pods != nil, metric.Resource != nil}
	oneOf(v, path.Child("type"), metric.Type, types...)
	own := slices.Index(types, metric.Type)
	if own < 0 || !v.require(path.Child(names[own]), set[own]) {
		return
	}
	v.exactlyOne(path, "containerResource, external, object, pods and resource", set...)
	source, ok := ResourceMetricOf(metric)
	if !ok {
		return
	}
	if path = path.Child(names[own]); metric.Type == autoscalingv2.ContainerResourceMetricSourceType {
		v.matches(path.Child("container"), source.Container, validation.IsDNS1123Label)
	}
	if v.require(path.Child("name"), source.Name != "") && source.Name != v1.ResourceCPU && source.Name != v1.ResourceMemory {
		v.Warn(path.Child("name"), "has no effect: %s", OnlyResourceMetrics)
	}
	target, path := source.Target, path.Child("target")
	oneOf(v, path.Child("type"), target.Type, autoscalingv2.AverageValueMetricType, autoscalingv2.UtilizationMetricType, autoscalingv2.ValueMetricType)
	v.exactlyOne(path, "averageUtilization and averageValue", target.AverageUtilization != nil, target.AverageValue != nil)
	within(v, path.Child("averageUtilization"), target.AverageUtilization, 1, math.MaxInt32)
	if target.AverageValue != nil && target.AverageValue.Sign() <= 0 {
		v.Fail(path.Child("averageValue"), "must be greater than zero")
	}
}

// ResourceMetricOf gives a Resource or ContainerResource metric in one form. That of whole pods names no container.
func ResourceMetricOf(metric autoscalingv2.MetricSpec) (source autoscalingv2.ContainerResourceMetricSource, ok bool) {
	switch {
	case metric.Resource != nil:
		return autoscalingv2.ContainerResourceMetricSource{Name: metric.Resource.Name, Target: metric.Resource.Target}, true
	case metric.ContainerResource != nil:
		return *metric.ContainerResource, true
	}
	return source, false
}

func (v *Validator) scalingRules(rules *autoscalingv2.HPAScalingRules, path *field.Path) {
	const maxWindow, maxPeriod = 3600, 1800
	within(v, path.Child("stabilizationWindowSeconds"), rules.StabilizationWindowSeconds, 0, maxWindow)
	oneOf(v, path.Child("selectPolicy"), *rules.SelectPolicy,
		autoscalingv2.DisabledPolicySelect, autoscalingv2.MaxChangePolicySelect, autoscalingv2.MinChangePolicySelect)
	v.require(path.Child("policies"), len(rules.Policies) > 0)
	for i, policy := range rules.Policies {
		path := path.Child("policies").Index(i)
		oneOf(v, path.Child("type"), policy.Type, autoscalingv2.PercentScalingPolicy, autoscalingv2.PodsScalingPolicy)
		within(v, path.Child("value"), &policy.Value, 1, math.MaxInt32)
		within(v, path.Child("periodSeconds"), &policy.PeriodSeconds, 1, maxPeriod)
	}
	if rules.Tolerance != nil && rules.Tolerance.Sign() < 0 {
		v.Fail(path.Child("tolerance"), "must not be negative")
	}
}

func autoscalerListing() listing[*autoscalingv2.HorizontalPodAutoscaler] {
	type autoscaler = *autoscalingv2.HorizontalPodAutoscaler
	return listing[autoscaler]{
		columns: []column[autoscaler]{
			nameColumn[autoscaler](),
			{"Reference", always, func(a autoscaler) string { return a.Spec.ScaleTargetRef.Kind + "/" + a.Spec.ScaleTargetRef.Name }},
			{"Targets", always, autoscalerTargets},
			countColumn("MinPods", func(a autoscaler) int32 { return *a.Spec.MinReplicas }),
			countColumn("MaxPods", func(a autoscaler) int32 { return a.Spec.MaxReplicas }),
			countColumn("Replicas", func(a autoscaler) int32 { return a.Status.CurrentReplicas }),
			ageColumn[autoscaler](),
		},
	}
}

// autoscalerTargets is as in "cpu: 40%/80%". The status has an entry for each metric, or none.
func autoscalerTargets(autoscaler *autoscalingv2.HorizontalPodAutoscaler) string {
	var cells []string
	for i, metric := range autoscaler.Spec.Metrics {
		source, ok := ResourceMetricOf(metric)
		if !ok {
			cells = append(cells, unknown)
			continue
		}
		var current autoscalingv2.MetricValueStatus
		if measured := autoscaler.Status.CurrentMetrics; i < len(measured) && measured[i].Resource != nil {
			current = measured[i].Resource.Current
		} else if i < len(measured) && measured[i].ContainerResource != nil {
			current = measured[i].ContainerResource.Current
		}
		cells = append(cells, fmt.Sprintf("%s: %s/%s", source.Name,
			percentOrAmount(current.AverageUtilization, current.AverageValue), percentOrAmount(source.Target.AverageUtilization, source.Target.AverageValue)))
	}
	return abridge(cells, ", ", none)
}

func percentOrAmount(percent *int32, amount *resource.Quantity) string {
	switch {
	case percent != nil:
		return fmt.Sprintf("%d%%", *percent)
	case amount != nil:
		return new(amount.DeepCopy()).String() // String would write to the stored quantity
	}
	return unknown
}
