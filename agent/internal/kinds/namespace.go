package kinds

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("Namespace"),
		Plural:           "namespaces", ShortNames: []string{"ns"},
		History: longHistory, ValidName: apivalidation.NameIsDNSLabel,
	}, rules[*v1.Namespace]{
		validate: (*Validator).namespace,
		listing:  namespaceListing(),
	})
}

func (v *Validator) namespace(namespace *v1.Namespace) {
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, v1.LabelMetadataName, namespace.Name)
	own := []v1.FinalizerName{v1.FinalizerKubernetes}
	if len(namespace.Spec.Finalizers) > 0 && !slices.Equal(namespace.Spec.Finalizers, own) {
		v.Warn(specPath.Child("finalizers"), "has no effect: use metadata.finalizers")
	}
	namespace.Spec.Finalizers = own
	if slices.ContainsFunc(sortedKeys(namespace.Labels), isPodSecurityLabel) {
		v.Warn(field.NewPath("metadata", "labels"), "Pod Security labels have no effect; set pod-security in minilet's configuration")
	}
}

func isPodSecurityLabel(key string) bool {
	return strings.HasPrefix(key, "pod-security.kubernetes.io/")
}

func namespaceListing() listing[*v1.Namespace] {
	type namespace = *v1.Namespace
	phase := func(n namespace) string { return string(cmp.Or(n.Status.Phase, v1.NamespaceActive)) }
	return listing[namespace]{
		fields:  map[string]func(namespace) string{"status.phase": phase},
		columns: []column[namespace]{nameColumn[namespace](), {"Status", always, phase}, ageColumn[namespace]()},
	}
}
