package kinds

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// DefaultServiceAccount is the account that every namespace has, and that of a pod which names none.
const DefaultServiceAccount = "default"

// Kubernetes' lives of a token.
const (
	DefaultTokenSeconds = 3600
	MinTokenSeconds     = 600
	MaxTokenSeconds     = 1 << 32
	// AutomountTokenSeconds marks the token that a pod gets without asking. Many programs read it only once.
	AutomountTokenSeconds = 3607
)

const enforceMountableSecrets = "kubernetes.io/enforce-mountable-secrets"

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("ServiceAccount"),
		Plural:           "serviceaccounts", ShortNames: []string{"sa"},
		Namespaced: true, History: shortHistory, Optional: true,
	}, rules[*v1.ServiceAccount]{
		support: supportTable{
			"ServiceAccount":  {honoured("apiVersion kind metadata secrets imagePullSecrets automountServiceAccountToken")},
			"ObjectReference": {honoured("apiVersion kind namespace name uid resourceVersion fieldPath")},
		},
		validate: (*Validator).serviceAccount,
	})
}

func (v *Validator) serviceAccount(account *v1.ServiceAccount) {
	for i, secret := range account.Secrets {
		account.Secrets[i] = v1.ObjectReference{Name: secret.Name} // the API server keeps no more
	}
	if account.Annotations[enforceMountableSecrets] == "true" {
		v.Warn(field.NewPath("metadata", "annotations").Key(enforceMountableSecrets),
			"has no effect: a pod may mount every Secret of its namespace; keep the others in another namespace")
	}
}
