package kinds

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	register(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("DaemonSet"),
		Plural:           "daemonsets", ShortNames: []string{"ds"}, Categories: inAll,
		Namespaced: true, History: shortHistory,
	}, rules[*appsv1.DaemonSet]{
		support: supportTable{
			"DaemonSetSpec":           {honoured("selector template updateStrategy minReadySeconds revisionHistoryLimit")},
			"DaemonSetUpdateStrategy": {honoured("type rollingUpdate")},
			"RollingUpdateDaemonSet":  {honoured("maxSurge maxUnavailable")},
		},
		validate:       (*Validator).daemonSet,
		validateUpdate: (*Validator).daemonSetUpdate,
		pods:           func(s *appsv1.DaemonSet) Pods { return templatePods(specPath, &s.Spec.Template, 1) },
		listing:        daemonSetListing(),
	})
}

func (v *Validator) daemonSet(set *appsv1.DaemonSet) {
	spec, path := &set.Spec, specPath.Child("updateStrategy")
	v.longRunningPods(spec.Selector, &spec.Template, spec.MinReadySeconds)
	v.revisionLimit(&spec.RevisionHistoryLimit)
	strategy := &spec.UpdateStrategy
	setIfZero(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	oneOf(v, path.Child("type"), strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	path = path.Child("rollingUpdate")
	setIfZero(&strategy.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
	noSurge := v.intOrPercent(path.Child("maxSurge"), &strategy.RollingUpdate.MaxSurge, intstr.FromInt32(0), 100)
	const exactlyOne = "exactly one of maxSurge and maxUnavailable must be 0"
	switch noneUnavailable := v.intOrPercent(path.Child("maxUnavailable"), &strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1), 100); {
	case noSurge && noneUnavailable:
		v.failAs(field.ErrorTypeRequired, path.Child("maxUnavailable"), exactlyOne)
	case !noSurge && !noneUnavailable:
		v.Fail(path.Child("maxSurge"), exactlyOne)
	}
}

func (v *Validator) daemonSetUpdate(old, updated *appsv1.DaemonSet) {
	immutable(v, specPath.Child("selector"), old.Spec.Selector, updated.Spec.Selector)
}

func daemonSetListing() listing[*appsv1.DaemonSet] {
	type set = *appsv1.DaemonSet
	return listing[set]{
		columns: workloadColumns(
			func(s set) (*v1.PodTemplateSpec, *metav1.LabelSelector) { return &s.Spec.Template, s.Spec.Selector },
			countColumn("Desired", func(s set) int32 { return s.Status.DesiredNumberScheduled }),
			countColumn("Current", func(s set) int32 { return s.Status.CurrentNumberScheduled }),
			countColumn("Ready", func(s set) int32 { return s.Status.NumberReady }),
			countColumn("Up-to-date", func(s set) int32 { return s.Status.UpdatedNumberScheduled }),
			countColumn("Available", func(s set) int32 { return s.Status.NumberAvailable }),
			column[set]{"Node Selector", always, func(s set) string { return labels.FormatLabels(s.Spec.Template.Spec.NodeSelector) }},
		),
	}
}
