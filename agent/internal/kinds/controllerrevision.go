package kinds

import (
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func init() {
	register(Kind{
		GroupVersionKind: appsv1.SchemeGroupVersion.WithKind("ControllerRevision"),
		Plural:           "controllerrevisions",
		Namespaced:       true, History: shortHistory,
	}, rules[*appsv1.ControllerRevision]{
		listing: controllerRevisionListing(),
	})
}

func controllerRevisionListing() listing[*appsv1.ControllerRevision] {
	type revision = *appsv1.ControllerRevision
	return listing[revision]{
		columns: []column[revision]{
			nameColumn[revision](),
			{"Controller", always, func(r revision) string {
				owner := metav1.GetControllerOfNoCopy(r)
				if owner == nil {
					return none
				}
				return strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
			}},
			{"Revision", always, func(r revision) string { return strconv.FormatInt(r.Revision, 10) }},
			ageColumn[revision](),
		},
	}
}
