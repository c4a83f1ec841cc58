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
	var following sync.WaitGroup
	following.Go(func() { warnOfEach[*networkingv1.Ingress](ctx, s, "NotServed", kinds.NoIngressController) })
	following.Go(func() { warnOfEach[*networkingv1.IngressClass](ctx, s, "NotServed", kinds.NoIngressController) })
	following.Go(func() { warnOfEach[*networkingv1.NetworkPolicy](ctx, s, "NotEnforced", kinds.NoNetworkPolicy) })
	following.Wait()
}

func warnOfEach[T store.Object](ctx context.Context, s *store.Store, reason, message string) {
	warn := func(object T) { s.Record(store.Reference(object), v1.EventTypeWarning, reason, message) }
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
