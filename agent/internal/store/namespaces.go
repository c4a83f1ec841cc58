package store

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// impliedAnnotation marks a Namespace that exists only because it is in use.
const impliedAnnotation = "minilet.dev/implied"

// tenant is a table whose objects keep their namespace in being.
type tenant interface {
	occupies(namespace string) bool
	onResize(func(types.NamespacedName))
}

// implyNamespaces keeps a Namespace for "default" and for each namespace in use. Declaring one is optional here,
// but kubectl blames a missing namespace for any object that it cannot find.
func implyNamespaces(namespaces *Table[*v1.Namespace], tenants ...tenant) {
	settle := func(name string) {
		namespaces.mu.Lock()
		defer namespaces.mu.Unlock()
		key := types.NamespacedName{Name: name}
		current, exists := namespaces.objects[key]
		needed := name == metav1.NamespaceDefault ||
			slices.ContainsFunc(tenants, func(t tenant) bool { return t.occupies(name) })
		switch {
		case needed && !exists:
			namespaces.put(&v1.Namespace{
				ObjectMeta: metav1.ObjectMeta{
					Name:        name,
					Labels:      map[string]string{v1.LabelMetadataName: name},
					Annotations: map[string]string{impliedAnnotation: "true"},
				},
				Status: v1.NamespaceStatus{Phase: v1.NamespaceActive},
			})
		case !needed && exists && metav1.HasAnnotation(current.ObjectMeta, impliedAnnotation):
			namespaces.remove(key)
		}
	}
	for _, t := range tenants {
		t.onResize(func(key types.NamespacedName) { settle(key.Namespace) })
	}
	namespaces.onResize(func(key types.NamespacedName) { settle(key.Name) })
	settle(metav1.NamespaceDefault)
}

func (t *Table[T]) onResize(f func(types.NamespacedName)) { t.resized = f }

func (t *Table[T]) occupies(namespace string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.sizes[namespace] > 0
}
