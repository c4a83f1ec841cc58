package store

import (
	"slices"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// impliedAnnotation marks a Namespace that exists only because it is in use.
const impliedAnnotation = "minilet.dev/implied"

// standardNamespaces exist from the start. All but the last cannot be deleted, and that one comes back.
var standardNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, v1.NamespaceNodeLease}

// IsPermanent is true of the namespaces that cannot be deleted.
func IsPermanent(key Key) bool {
	return key.Kind == "Namespace" && key.Name != v1.NamespaceNodeLease && slices.Contains(standardNamespaces, key.Name)
}

// isRequestedNamespace is true of a Namespace whose deletion takes its content along. A file's leaves it.
func (e *Entry) isRequestedNamespace() bool {
	if e == nil {
		return false
	}
	_, isNamespace := e.Object.(*v1.Namespace)
	return isNamespace && e.Source == API
}

// emptyNamespace deletes all in a namespace that no file declares.
func (tx *Tx) emptyNamespace(name string) {
	for _, key := range tx.KeysIn(name) {
		if entry := tx.entry(key); entry != nil && (entry.Source == API || entry.Source == Retained || entry.Source == Issued) {
			tx.finalize(key, metav1.DeletePropagationBackground)
		}
	}
}

// isEmpty says that a namespace has no object of the API's left, and no pod that is still stopping.
func (tx *Tx) isEmpty(name string) bool {
	for key := range tx.store.indexes.byNamespace[name] {
		if entry := tx.entry(key); entry != nil && (entry.Source == API || entry.Object.GetDeletionTimestamp() != nil) {
			return false
		}
	}
	return !slices.ContainsFunc(tx.store.Pods.List(name), func(pod *v1.Pod) bool { return tx.entry(kinds.KeyOf(pod)) == nil && !FromCluster(pod) })
}

func namespaceStatus(namespace *v1.Namespace) v1.NamespaceStatus {
	if namespace.DeletionTimestamp != nil {
		return v1.NamespaceStatus{Phase: v1.NamespaceTerminating}
	}
	return v1.NamespaceStatus{Phase: v1.NamespaceActive}
}

// settleNamespace follows the coming or going of an object.
func (t *table) settleNamespace(name types.NamespacedName) {
	if t == t.store.Namespaces.table {
		t.store.implyNamespace(name.Name)
	} else if t.kind.Namespaced {
		t.store.implyNamespace(name.Namespace)
	}
}

// isInUse is true of a namespace with a saved object, or one that reports by itself. What is derived does not count: it
// has an owner that does, or is supplied to every namespace.
func (s *Store) isInUse(name string) bool {
	for _, t := range s.tables {
		if served := t.served.sizes[name]; t != s.Events.table && (served > t.declared.sizes[name] || served > 0 && t.kind.ServedAsRun) {
			return true
		}
	}
	return len(s.indexes.byNamespace[name]) > 0
}

// implyNamespace serves the standard namespaces and each that is in use. A file need not declare its own.
func (s *Store) implyNamespace(name string) {
	needed := slices.Contains(standardNamespaces, name) || s.isInUse(name)
	namespaces, key := s.Namespaces.table, types.NamespacedName{Name: name}
	switch current, exists := namespaces.served.objects[key]; {
	case needed && !exists:
		namespaces.served.put(&v1.Namespace{
			ObjectMeta: metav1.ObjectMeta{
				Name:        name,
				UID:         s.impliedUID(name),
				Labels:      map[string]string{v1.LabelMetadataName: name},
				Annotations: map[string]string{impliedAnnotation: "true"},
			},
			Spec:   v1.NamespaceSpec{Finalizers: []v1.FinalizerName{v1.FinalizerKubernetes}},
			Status: v1.NamespaceStatus{Phase: v1.NamespaceActive},
		})
	case !needed && exists && current.GetAnnotations()[impliedAnnotation] != "" && namespaces.declared.objects[key] == nil:
		namespaces.served.remove(key)
	}
}

// impliedUID is the same at each start for a namespace that cannot be deleted, since tools know a cluster by kube-system's.
// It is "" for any other, which must come back from a deletion as another object.
func (s *Store) impliedUID(namespace string) types.UID {
	if !IsPermanent(Key{Kind: "Namespace", Name: namespace}) {
		return ""
	}
	return types.UID(uuid.NewSHA1(uuid.Nil, []byte(s.nodeName+"/"+namespace)).String())
}
