// Package storedonly tells the owner of each object that minilet stores, and does not act on, that this is so.
package storedonly

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Run gives each such object an event, until ctx ends.
func Run(ctx context.Context, s *store.Store) {
	asksForToken := func(secret *v1.Secret) bool { return secret.Type == v1.SecretTypeServiceAccountToken }
	var following sync.WaitGroup
	following.Go(func() { warnOf(ctx, s, each[*networkingv1.NetworkPolicy], "NotEnforced", kinds.NoNetworkPolicy) })
	following.Go(func() { warnOf(ctx, s, asksForToken, "NotIssued", kinds.NoLastingToken) })
	following.Wait()
}

func each[T store.Object](T) bool { return true }

func warnOf[T store.Object](ctx context.Context, s *store.Store, chosen func(T) bool, reason, message string) {
	warn := func(object T) {
		if chosen(object) {
			s.Record(store.Reference(object), v1.EventTypeWarning, reason, message)
		}
	}
	store.TableOf[T](s).Declared.Follow(ctx, func(all []T) {
		for _, object := range all {
			warn(object)
		}
	}, func(change store.Change[T]) {
		if change.Type != watch.Deleted {
			warn(change.Object)
		}
	})
}
