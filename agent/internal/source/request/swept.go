package request

import (
	"maps"
	"sync"
	"time"

	"github.com/minilet/minilet/agent/internal/store"
)

// sweptFor is how long a client has to get from a namespace to the last of its objects.
const sweptFor = time.Minute

// swept remembers the objects that have just gone with their namespace, so that deleting each still succeeds once.
//
// `kubectl delete -f` deletes in the file's order, which has the namespace first, and fails on any object that is not
// found. Kubernetes gets away with that by waiting 5 seconds before it empties a namespace.
type swept struct {
	mu      sync.Mutex
	objects map[store.Key]store.Object
}

func (s *swept) remember(objects map[store.Key]store.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects == nil {
		s.objects = map[store.Key]store.Object{}
	}
	maps.Copy(s.objects, objects)
	time.AfterFunc(sweptFor, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for key, object := range objects {
			if s.objects[key] == object {
				delete(s.objects, key)
			}
		}
	})
}

// take returns a remembered object or nil, and forgets it unless this is a dry run.
func (s *swept) take(key store.Key, dryRun bool) store.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	object := s.objects[key]
	if !dryRun {
		delete(s.objects, key)
	}
	return object
}
