package podcreds

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// WarnOfTokenSecrets tells the owner of each Secret that asks for an account's token that none will come, until ctx ends.
func WarnOfTokenSecrets(ctx context.Context, s *store.Store) {
	warn := func(secrets ...*v1.Secret) {
		for _, secret := range secrets {
			if secret.Type == v1.SecretTypeServiceAccountToken {
				s.Record(store.Reference(secret), v1.EventTypeWarning, "NotIssued", kinds.NoLastingToken)
			}
		}
	}
	s.Secrets.Declared.Follow(ctx, func(all []*v1.Secret) { warn(all...) }, func(change store.Change[*v1.Secret]) {
		if change.Type != watch.Deleted {
			warn(change.Object)
		}
	})
}
