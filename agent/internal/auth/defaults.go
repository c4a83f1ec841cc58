package auth

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func (a *Access) declareDefaultRoles() {
	a.supply("roles", defaultRoles())
	a.aggregate()
}

func (a *Access) declareDefaultAccounts() {
	var accounts []store.Object
	for _, namespace := range a.store.Namespaces.List("") {
		if namespace.DeletionTimestamp == nil {
			accounts = append(accounts, &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: kinds.DefaultServiceAccount}})
		}
	}
	a.supply("accounts", accounts)
}

// supply declares those of the objects that nobody else has. It cannot fail, since nothing is saved.
func (a *Access) supply(purpose string, objects []store.Object) {
	_ = a.store.Stage(func(tx *store.Tx) error {
		_ = tx.Sync(store.Builtin(purpose), objects) // refuses the ones that are declared, and does the rest
		return nil
	})
}

// keep sees to it that an account's UID is on disk. A default one's is not, until the API takes it over.
func (a *Access) keep(account *v1.ServiceAccount) error {
	return a.store.Update(func(tx *store.Tx) error {
		if entry, ok := tx.Get(kinds.KeyOf(account)); ok && entry.Source.IsBuiltin() {
			return tx.Put(store.API, entry.Object)
		}
		return nil
	})
}
