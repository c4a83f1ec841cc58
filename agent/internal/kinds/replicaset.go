package kinds

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func init() {
	register(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
		Plural:           "replicasets", ShortNames: []string{"rs"}, Categories: inAll,
		Namespaced: true, History: shortHistory, Scalable: true,
	}, rules[*appsv1.ReplicaSet]{
		support: supportTable{
			"ReplicaSetSpec": {honoured("replicas selector template minReadySeconds")},
		},
		validate:       (*Validator).replicaSet,
		validateUpdate: (*Validator).replicaSetUpdate,
		pods: func(s *appsv1.ReplicaSet) Pods {
			return templatePods(specPath, &s.Spec.Template, ptr.Deref(s.Spec.Replicas, 1))
		},
		listing: replicaSetListing(),
	})
}

func (v *Validator) replicaSet(set *appsv1.ReplicaSet) {
	v.replicas(specPath.Child("replicas"), &set.Spec.Replicas)
	v.longRunningPods(set.Spec.Selector, &set.Spec.Template, set.Spec.MinReadySeconds)
}

func (v *Validator) replicaSetUpdate(old, updated *appsv1.ReplicaSet) {
	immutable(v, specPath.Child("selector"), old.Spec.Selector, updated.Spec.Selector)
}

func replicaSetListing() listing[*appsv1.ReplicaSet] {
	type set = *appsv1.ReplicaSet
	return listing[set]{
		columns: workloadColumns(
			func(s set) (*v1.PodTemplateSpec, *metav1.LabelSelector) { return &s.Spec.Template, s.Spec.Selector },
			countColumn("Desired", func(s set) int32 { return ptr.Deref(s.Spec.Replicas, 1) }),
			countColumn("Current", func(s set) int32 { return s.Status.Replicas }),
			countColumn("Ready", func(s set) int32 { return s.Status.ReadyReplicas }),
		),
	}
}
