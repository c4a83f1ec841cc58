package ingress

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime/versioned"
)

const ageVersion = 1

// age is an Ingress' state in the store. A creationTimestamp is saved in whole seconds, so by that alone a path could
// change hands at the agent's restart.
type age struct {
	Version int       `json:"version"`
	Created time.Time `json:"created"`
}

// oldestFirst lists the Ingresses, and notes the ages of the new ones. Those of one age stay in the order of their names.
func oldestFirst(s *store.Store) []*networkingv1.Ingress {
	all := store.TableOf[*networkingv1.Ingress](s).Declared.List("")
	created := make(map[*networkingv1.Ingress]time.Time, len(all))
	var unnoted []*networkingv1.Ingress
	for _, ingress := range all {
		entry, _ := s.Entry(kinds.KeyOf(ingress))
		noted, err := versioned.Decode[age](entry.State, ageVersion)
		if created[ingress] = noted.Created; err != nil {
			created[ingress], unnoted = ingress.CreationTimestamp.Time, append(unnoted, ingress)
		}
	}
	if len(unnoted) > 0 {
		_ = s.Stage(func(tx *store.Tx) (failure error) { // one has just gone, so there will be another call
			for _, ingress := range unnoted {
				state, err := json.Marshal(age{ageVersion, created[ingress]})
				failure = errors.Join(failure, err, tx.SetState(ingress, state))
			}
			return failure
		})
	}
	slices.SortStableFunc(all, func(a, b *networkingv1.Ingress) int { return created[a].Compare(created[b]) })
	return all
}
