package service

import (
	"encoding/json"
	"errors"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// stored is the store's Services at one moment.
type stored struct {
	services []*v1.Service
	held     allocations // each entry's State
	// standIns are the Retained among them. An upgrade makes one for a Service whose manifest it cannot find, to keep the
	// address and ports until a file takes it over or the store is complete.
	standIns []store.Key
}

func readServices(s *store.Store) stored {
	read := stored{held: allocations{}}
	for _, listed := range s.Services.Declared.List("") {
		key := kinds.KeyOf(listed)
		entry, ok := s.Entry(key)
		if !ok {
			continue
		}
		read.services = append(read.services, entry.Object.(*v1.Service))
		if entry.Source == store.Retained {
			read.standIns = append(read.standIns, key)
		}
		var held allocation
		if json.Unmarshal(entry.State, &held) == nil { // a new Service has no State
			read.held[nameOf(listed).String()] = held
		}
	}
	return read
}

// ClusterIPs are the addresses that the store's Services hold.
func ClusterIPs(s *store.Store) (ips []netip.Addr) {
	for _, held := range readServices(s).held {
		ips = append(ips, held.ClusterIP)
	}
	return ips
}

func deleteStandIns(s *store.Store, keys []store.Key) {
	_ = s.Stage(func(tx *store.Tx) error { // it cannot fail, since the function does not
		for _, key := range keys {
			_ = tx.Delete(store.Retained, key) // refused if a file has just taken it over
		}
		return nil
	})
}

// saveAllocations writes those that have changed, before any client can learn of them. On a full disk the Services are
// served all the same: the store logs the failure, and tries again.
func saveAllocations(s *store.Store, before stored, allocated allocations) error {
	states := map[*v1.Service]json.RawMessage{}
	for _, service := range before.services {
		if next := allocated.of(service); !next.equal(before.held.of(service)) {
			state, err := json.Marshal(next)
			if err != nil {
				return err
			}
			states[service] = state
		}
	}
	if len(states) == 0 {
		return nil
	}
	err := s.Stage(func(tx *store.Tx) error {
		for service, state := range states {
			if err := tx.SetState(service, state); err != nil && !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
		return nil
	})
	_ = s.Save()
	return err
}
