package store

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// TableOf returns the table of a kind for which the Store has no field.
func TableOf[T Object](s *Store) *Table[T] { return typed[T](s.tables[kinds.For[T]()]) }

// AccountOf looks up the ServiceAccount as which a pod runs. The default one is always found, also in the moment before
// a new namespace gets it. A cluster's pod has none here.
func (s *Store) AccountOf(pod *v1.Pod) (*v1.ServiceAccount, bool) {
	if FromCluster(pod) {
		return nil, false
	}
	name := cmp.Or(pod.Spec.ServiceAccountName, kinds.DefaultServiceAccount)
	account, ok := TableOf[*v1.ServiceAccount](s).Get(pod.Namespace, name)
	if !ok && name == kinds.DefaultServiceAccount {
		return &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name}}, true
	}
	return account, ok
}

// PullSecretsOf names the Secrets with which a pod's images are pulled: its own or, if it has none, its account's.
func (s *Store) PullSecretsOf(pod *v1.Pod) []v1.LocalObjectReference {
	if account, ok := s.AccountOf(pod); ok && len(pod.Spec.ImagePullSecrets) == 0 {
		return account.ImagePullSecrets
	}
	return pod.Spec.ImagePullSecrets
}
