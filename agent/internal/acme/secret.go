package acme

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/store"
)

const (
	directoryAnnotation = "acme.minilet.dev/directory"
	// digestAnnotation is of the chain as it was issued. So a label leaves the Secret minilet's, and other content does not.
	digestAnnotation = "acme.minilet.dev/sha256"
)

var errUnwanted = errors.New("the Secret is no longer minilet's to write")

// IsIssued says that a Secret holds the certificate that minilet put there.
func IsIssued(secret *v1.Secret) bool {
	return secret.Annotations[digestAnnotation] == digestOf(secret.Data[v1.TLSCertKey])
}

func digestOf(chain []byte) string { return fmt.Sprintf("%x", sha256.Sum256(chain)) }

func secretKey(namespace, name string) store.Key {
	return store.Key{Kind: "Secret", Namespace: namespace, Name: name}
}

// mayWrite is true of the entry of a Secret that is missing, or minilet's to renew.
func mayWrite(entry store.Entry) bool {
	secret, exists := entry.Object.(*v1.Secret)
	return !exists || entry.Source == store.Issued ||
		entry.Source == store.API && IsIssued(secret) && secret.DeletionTimestamp == nil && !ptr.Deref(secret.Immutable, false)
}

func certificateIn(entry store.Entry) certificate {
	secret, exists := entry.Object.(*v1.Secret)
	if !exists {
		return certificate{}
	}
	return parseCertificate(secret.Data[v1.TLSCertKey], secret.Annotations[directoryAnnotation])
}

func (c *Controller) takesSecrets(namespace string) bool {
	found, exists := c.config.Store.Namespaces.Get("", namespace)
	return exists && found.DeletionTimestamp == nil
}

// saveSecret fails only with errUnwanted: a user has declared the Secret during the order, or its namespace is going.
func (c *Controller) saveSecret(key store.Key, pair keyPair) error {
	s := c.config.Store
	put := func(tx *store.Tx) error {
		entry, exists := tx.Get(key)
		if !c.takesSecrets(key.Namespace) || !mayWrite(entry) {
			return errUnwanted
		}
		from, secret := store.Issued, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: v1.SecretTypeTLS}
		if exists {
			from, secret = entry.Source, store.WithoutIdentity(entry.Object).(*v1.Secret).DeepCopy()
		}
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[v1.TLSCertKey], secret.Data[v1.TLSPrivateKeyKey] = pair.chain, pair.key
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, directoryAnnotation, c.config.Settings.Directory)
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, digestAnnotation, digestOf(pair.chain))
		return tx.Put(from, secret)
	}
	if s.Update(put) == nil {
		return nil
	}
	return s.Stage(put) // a full disk is no reason to serve an expired certificate
}

// deleteExpired keeps a Secret that nothing asks for while an Ingress that comes back could use it. It returns when the
// next one expires.
func (c *Controller) deleteExpired(wanted map[store.Key]*request, now time.Time) (next time.Time) {
	for _, entry := range c.config.Store.Entries(store.Issued) {
		key := secretKey(entry.Object.GetNamespace(), entry.Object.GetName())
		if wanted[key] != nil {
			continue
		}
		if end := certificateIn(entry).notAfter; now.Before(end) {
			next = earlier(next, end)
		} else {
			_ = c.config.Store.Stage(func(tx *store.Tx) error { return tx.Delete(store.Issued, key) }) // refused if a user has just declared it
		}
	}
	return next
}
