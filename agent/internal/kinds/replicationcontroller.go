package kinds

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("ReplicationController"),
		Plural:           "replicationcontrollers", ShortNames: []string{"rc"}, Categories: inAll,
		Namespaced: true, History: shortHistory, Scalable: true,
	}, rules[*v1.ReplicationController]{
		support: supportTable{
			"ReplicationControllerSpec": {honoured("replicas selector template minReadySeconds")},
		},
		validate: (*Validator).replicationController,
		pods: func(c *v1.ReplicationController) Pods {
			return templatePods(specPath, c.Spec.Template, ptr.Deref(c.Spec.Replicas, 1))
		},
		listing: replicationControllerListing(),
	})
}

func (v *Validator) replicationController(controller *v1.ReplicationController) {
	spec := &controller.Spec
	v.replicas(specPath.Child("replicas"), &spec.Replicas)
	if !v.require(specPath.Child("template"), spec.Template != nil) {
		return
	}
	if len(spec.Selector) == 0 {
		spec.Selector = spec.Template.Labels
	}
	if len(controller.Labels) == 0 {
		controller.Labels = spec.Template.Labels
	}
	v.longRunningPods(&metav1.LabelSelector{MatchLabels: spec.Selector}, spec.Template, spec.MinReadySeconds)
}

func replicationControllerListing() listing[*v1.ReplicationController] {
	type controller = *v1.ReplicationController
	return listing[controller]{
		columns: workloadColumns(
			func(c controller) (*v1.PodTemplateSpec, *metav1.LabelSelector) {
				return c.Spec.Template, metav1.SetAsLabelSelector(c.Spec.Selector)
			},
			countColumn("Desired", func(c controller) int32 { return ptr.Deref(c.Spec.Replicas, 1) }),
			countColumn("Current", func(c controller) int32 { return c.Status.Replicas }),
			countColumn("Ready", func(c controller) int32 { return c.Status.ReadyReplicas }),
		),
	}
}
