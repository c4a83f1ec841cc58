package kinds

import (
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// RegisterPodTemplate does what the file of a new kind would do, for the length of a test.
func RegisterPodTemplate(t *testing.T) {
	wereAll, wereByName, wereByType, wasSupport := slices.Clone(all), maps.Clone(byName), maps.Clone(byType), maps.Clone(support)
	t.Cleanup(func() { all, byName, byType, support = wereAll, wereByName, wereByType, wasSupport })

	type template = *v1.PodTemplate
	image := func(t template) string { return t.Template.Spec.Containers[0].Image }
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("PodTemplate"),
		Plural:           "podtemplates", ShortNames: []string{"pt"},
		Namespaced: true, History: shortHistory,
	}, rules[template]{
		support:  supportTable{"PodTemplate": {honoured("apiVersion kind metadata template")}},
		validate: func(v *Validator, t template) { v.podTemplate(&t.Template, field.NewPath("template")) },
		pods:     func(t template) Pods { return templatePods(nil, &t.Template, 0) },
		listing: listing[template]{
			columns: []column[template]{nameColumn[template](), {"Image", always, image}},
			fields:  map[string]func(template) string{"image": image},
		},
	})
}
