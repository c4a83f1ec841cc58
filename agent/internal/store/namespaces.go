package store

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// impliedAnnotation marks a Namespace that exists only because it is in use.
const impliedAnnotation = "minilet.dev/implied"

// settleNamespace follows the coming or going of a served object.
func (t *table) settleNamespace(name types.NamespacedName) {
	if t == t.store.Namespaces.table {
		t.store.implyNamespace(name.Name)
	} else if t.kind.Namespaced {
		t.store.implyNamespace(name.Namespace)
	}
}

// implyNamespace serves a Namespace for "default" and for each namespace in use. Declaring one is optional here,
// but kubectl blames a missing namespace for any object that it cannot find.
func (s *Store) implyNamespace(name string) {
	needed := name == metav1.NamespaceDefault
	for _, t := range s.tables {
		needed = needed || t != s.Events.table && t.served.sizes[name] > 0
	}
	namespaces, key := s.Namespaces.table, types.NamespacedName{Name: name}
	switch current, exists := namespaces.served.objects[key]; {
	case needed && !exists:
		namespaces.served.put(&v1.Namespace{
			ObjectMeta: metav1.ObjectMeta{
				Name:        name,
				Labels:      map[string]string{v1.LabelMetadataName: name},
				Annotations: map[string]string{impliedAnnotation: "true"},
			},
			Status: v1.NamespaceStatus{Phase: v1.NamespaceActive},
		})
	case !needed && exists && current.GetAnnotations()[impliedAnnotation] != "" && namespaces.declared.objects[key] == nil:
		namespaces.served.remove(key)
	}
}
