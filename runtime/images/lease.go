package images

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/leases"

	"github.com/minilet/minilet/runtime/rpc"
)

const (
	// workLeasePrefix tells minilet's leases from those of somebody who uses ctr in its namespace.
	workLeasePrefix  = "minilet-work-"
	workLeaseLife    = 24 * time.Hour
	leaseDropTimeout = 5 * time.Second
	// downloadLabel marks the lease of a download with its image.
	downloadLabel = "minilet.dev/download"
)

// A workLease keeps what a pull, an import or an unpacking writes from containerd's garbage collector.
type workLease struct {
	leases.Lease
	store *Store
}

func (s *Store) leaseWork(ctx context.Context, opts ...leases.Opt) (context.Context, workLease, error) {
	id := workLeasePrefix + rand.Text()
	s.working.Store(id, struct{}{})
	lease, err := s.client.LeasesService().Create(ctx, append(opts, leases.WithID(id), leases.WithExpiration(workLeaseLife))...)
	if err != nil {
		s.working.Delete(id)
		return nil, workLease{}, fmt.Errorf("take a lease: %w", err)
	}
	return leases.WithLease(ctx, id), workLease{lease, s}, nil
}

// release drops the lease and the spent ones, except those that the next pull of another image goes on from.
func (l workLease) release(ctx context.Context) {
	ctx, cancel := l.end(ctx)
	defer cancel()
	_ = l.store.dropLeases(ctx, func(other leases.Lease) bool { // What stays goes with the next release, or expires.
		image := other.Labels[downloadLabel]
		return l.store.isSpent(other) && (image == "" || image == l.Labels[downloadLabel])
	})
}

// suspend leaves what a failed download has fetched, if anything, to the next try.
func (l workLease) suspend(ctx context.Context) {
	ctx, cancel := l.end(ctx)
	defer cancel()
	service := l.store.client.LeasesService()
	if held, err := service.ListResources(ctx, l.Lease); err == nil && len(held) == 0 {
		_ = service.Delete(ctx, l.Lease) // Or it expires.
	}
}

// end makes the lease a spent one, and gives time to tidy up even if the work was cancelled.
func (l workLease) end(ctx context.Context) (context.Context, context.CancelFunc) {
	l.store.working.Delete(l.ID)
	return context.WithTimeout(context.WithoutCancel(ctx), leaseDropTimeout)
}

// isSpent is also true of the lease of work that a kill of the agent or of containerd has broken off, which may hold
// gigabytes.
func (s *Store) isSpent(lease leases.Lease) bool {
	_, working := s.working.Load(lease.ID)
	return !working && strings.HasPrefix(lease.ID, workLeasePrefix)
}

func (s *Store) dropLeases(ctx context.Context, unwanted func(leases.Lease) bool) error {
	service := s.client.LeasesService()
	held, err := service.List(ctx)
	if err != nil {
		return err
	}
	for _, lease := range held {
		if !unwanted(lease) {
			continue
		}
		if err := service.Delete(ctx, lease); rpc.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// CollectGarbage returns once the space of removed containers and of broken-off pulls is free, which containerd
// otherwise sees to in its own time.
func (s *Store) CollectGarbage(ctx context.Context) error {
	if err := s.dropLeases(ctx, s.isSpent); err != nil {
		return fmt.Errorf("drop the leases of broken-off work: %w", err)
	}
	return s.runCollector(ctx)
}

// runCollector deletes a lease, since a collection is on offer only as part of a deletion.
func (s *Store) runCollector(ctx context.Context) error {
	service := s.client.LeasesService()
	lease, err := service.Create(ctx, leases.WithRandomID(), leases.WithExpiration(time.Minute))
	if err == nil {
		err = service.Delete(ctx, lease, leases.SynchronousDelete)
	}
	if err != nil {
		return fmt.Errorf("have containerd collect its garbage: %w", err)
	}
	return nil
}
