// Package podcreds has what the node's own pods need to call its API: their tokens, each kept until it is due for renewal,
// and the certificate of the API's authority. It keeps them in memory only, so each pod gets new tokens after a restart.
package podcreds

import (
	"context"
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
	alarm  alarm

	mu      sync.Mutex
	tokens  map[types.UID]map[string]issued // by pod, and then by store.TokenKey
	checked time.Duration                   // when takeDue last looked
}

type issued struct {
	text    string
	account types.UID
	pod     types.NamespacedName
	due     time.Duration // by the alarm's clock
}

// New declares the authority's ConfigMap in the namespaces that there are.
func New(config Config) (*Credentials, error) {
	alarm, err := openBootAlarm()
	if err != nil {
		return nil, err
	}
	return newCredentials(config, alarm), nil
}

func newCredentials(config Config, alarm alarm) *Credentials {
	c := &Credentials{config: config, alarm: alarm, tokens: map[types.UID]map[string]issued{}}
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
		if next.account = account.UID; last.account == account.UID && c.alarm.now() < last.due {
			return last.text, nil
		}
	}
	text, renewAfter, err := c.config.Issue(pod, projection)
	if err != nil {
		return "", err
	}
	next.pod = types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}

	c.mu.Lock()
	defer c.mu.Unlock()
	next.text, next.due = text, c.alarm.now()+renewAfter
	if c.tokens[pod.UID] == nil {
		c.tokens[pod.UID] = map[string]issued{}
	}
	c.tokens[pod.UID][key] = next
	c.setAlarm()
	return text, nil
}

// Forget drops the tokens of a pod that has ended.
func (c *Credentials) Forget(pod types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tokens, pod)
	c.setAlarm()
}

// Run has pods renew their tokens, and keeps the certificate in each namespace, until ctx ends.
func (c *Credentials) Run(ctx context.Context) {
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for c.alarm.wait() {
			for _, pod := range c.takeDue() {
				c.config.Refresh(pod)
			}
		}
	})
	c.keepRootCA(ctx)
	c.alarm.close()
	renewing.Wait()
}

// takeDue names the pods of the tokens that have become due since its last call.
func (c *Credentials) takeDue() (pods []types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.alarm.now()
	for token := range c.awaited {
		if token.due <= now {
			pods = append(pods, token.pod)
		}
	}
	c.checked = now
	c.setAlarm()
	return pods
}

// setAlarm sets it for the token that is due next, if any. The caller holds mu.
func (c *Credentials) setAlarm() {
	var next time.Duration
	for token := range c.awaited {
		if next == 0 || token.due < next {
			next = token.due
		}
	}
	c.alarm.set(next)
}

// awaited yields the tokens whose pods have not been told to renew them. The caller holds mu.
func (c *Credentials) awaited(yield func(issued) bool) {
	for _, ofPod := range c.tokens {
		for _, token := range ofPod {
			if token.due > c.checked && !yield(token) {
				return
			}
		}
	}
}
