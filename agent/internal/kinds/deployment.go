package kinds

import (
	"math"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

func init() {
	register(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("Deployment"),
		Plural:           "deployments", ShortNames: []string{"deploy"}, Categories: inAll,
		Namespaced: true, History: shortHistory, Scalable: true,
	}, rules[*appsv1.Deployment]{
		support: supportTable{
			"DeploymentSpec":          {honoured("replicas selector template strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds")},
			"DeploymentStrategy":      {honoured("type rollingUpdate")},
			"RollingUpdateDeployment": {honoured("maxSurge maxUnavailable")},
		},
		validate:       (*Validator).deployment,
		validateUpdate: (*Validator).deploymentUpdate,
		pods: func(d *appsv1.Deployment) Pods {
			return templatePods(specPath, &d.Spec.Template, ptr.Deref(d.Spec.Replicas, 1))
		},
		listing: deploymentListing(),
	})
}

func (v *Validator) deployment(deployment *appsv1.Deployment) {
	const defaultProgressDeadline = 600
	spec, path := &deployment.Spec, specPath.Child("strategy")
	v.replicas(specPath.Child("replicas"), &spec.Replicas)
	v.longRunningPods(spec.Selector, &spec.Template, spec.MinReadySeconds)
	v.revisionLimit(&spec.RevisionHistoryLimit)
	if setIfZero(&spec.ProgressDeadlineSeconds, new(int32(defaultProgressDeadline))); *spec.ProgressDeadlineSeconds <= spec.MinReadySeconds {
		v.Fail(specPath.Child("progressDeadlineSeconds"), "must be more than minReadySeconds")
	}
	strategy := &spec.Strategy
	setIfZero(&strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	oneOf(v, path.Child("type"), strategy.Type, appsv1.RollingUpdateDeploymentStrategyType, appsv1.RecreateDeploymentStrategyType)
	if path = path.Child("rollingUpdate"); !v.isRollingUpdate(path, string(strategy.Type), strategy.RollingUpdate != nil) {
		return
	}
	setIfZero(&strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
	noSurge := v.intOrPercent(path.Child("maxSurge"), &strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"), math.MaxInt32)
	if v.intOrPercent(path.Child("maxUnavailable"), &strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"), 100) && noSurge {
		v.Fail(path.Child("maxUnavailable"), "cannot be 0 when maxSurge is 0")
	}
}

func (v *Validator) deploymentUpdate(old, updated *appsv1.Deployment) {
	immutable(v, specPath.Child("selector"), old.Spec.Selector, updated.Spec.Selector)
}

func deploymentListing() listing[*appsv1.Deployment] {
	type deployment = *appsv1.Deployment
	return listing[deployment]{
		columns: workloadColumns(
			func(d deployment) (*v1.PodTemplateSpec, *metav1.LabelSelector) {
				return &d.Spec.Template, d.Spec.Selector
			},
			column[deployment]{"Ready", always, func(d deployment) string { return readyOf(d.Status.ReadyReplicas, d.Spec.Replicas) }},
			countColumn("Up-to-date", func(d deployment) int32 { return d.Status.UpdatedReplicas }),
			countColumn("Available", func(d deployment) int32 { return d.Status.AvailableReplicas }),
		),
	}
}
