// Package podcreds has what the node's own pods need to call its API: their tokens, each kept until it is due for renewal,
// and the certificate of the API's authority. It keeps them in memory only, so each pod gets new tokens after a restart.
package podcreds

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
)

// Config is what credentials are made of.
type Config struct {
	Store *store.Store
	// RootCA is in PEM. It is empty if the API has no authority.
	RootCA []byte
	// Issue makes a token, and says how soon it is to be replaced.
	Issue func(*v1.Pod, *v1.ServiceAccountTokenProjection) (token string, renewAfter time.Duration, err error)
	// Refresh has a pod ask for its tokens again.
	Refresh func(types.NamespacedName)
}

// Credentials is safe for concurrent use, but the calls for one pod must come one at a time.
type Credentials struct {
	config Config

	mu     sync.Mutex
	tokens map[types.UID]map[string]issued // by pod, and then by store.TokenKey
}

type issued struct {
	text    string
	account types.UID
	due     time.Time // by the monotonic clock
	renewal *time.Timer
}

// New declares the authority's ConfigMap in the namespaces that there are.
func New(config Config) *Credentials {
	c := &Credentials{config: config, tokens: map[types.UID]map[string]issued{}}
	c.supplyRootCA()
	return c
}

// Token returns the same token until that is due, or its account has been replaced.
func (c *Credentials) Token(pod *v1.Pod, projection *v1.ServiceAccountTokenProjection) (string, error) {
	key := store.TokenKey(projection)
	c.mu.Lock()
	last := c.tokens[pod.UID][key]
	c.mu.Unlock()
	var next issued
	if account, ok := c.config.Store.AccountOf(pod); ok {
		if next.account = account.UID; last.account == account.UID && time.Now().Before(last.due) {
			return last.text, nil
		}
	}
	text, renewAfter, err := c.config.Issue(pod, projection)
	if err != nil {
		return "", err
	}
	if last.renewal != nil {
		last.renewal.Stop()
	}
	name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
	next.text, next.due = text, time.Now().Add(renewAfter)
	next.renewal = time.AfterFunc(renewAfter, func() { c.config.Refresh(name) })

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tokens[pod.UID] == nil {
		c.tokens[pod.UID] = map[string]issued{}
	}
	c.tokens[pod.UID][key] = next
	return text, nil
}

// Forget drops the tokens of a pod that has ended.
func (c *Credentials) Forget(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, token := range c.tokens[pod] {
		token.renewal.Stop()
	}
	delete(c.tokens, pod)
}
