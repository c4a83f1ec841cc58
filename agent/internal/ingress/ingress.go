// Package ingress tells the owner of each Ingress and IngressClass that minilet only stores it.
package ingress

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Run gives each of them an event, until ctx ends.
func Run(ctx context.Context, s *store.Store) {
	warn := func(object store.Object) {
		s.Record(store.Reference(object), v1.EventTypeWarning, "NotServed", kinds.NoIngressController)
	}
	var following sync.WaitGroup
	for _, kind := range []*kinds.Kind{kinds.For[*networkingv1.Ingress](), kinds.For[*networkingv1.IngressClass]()} {
		following.Go(func() {
			s.Table(kind).Declared.Follow(ctx, func(all []store.Object) {
				for _, object := range all {
					warn(object)
				}
			}, func(change store.Change[store.Object]) {
				if change.Type != watch.Deleted {
					warn(change.Object)
				}
			})
		})
	}
	following.Wait()
}
