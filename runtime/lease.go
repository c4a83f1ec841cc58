package runtime

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
)

const (
	// workLeasePrefix tells minilet's leases from those of somebody who uses ctr in its namespace.
	workLeasePrefix  = "minilet-work-"
	workLeaseLife    = 24 * time.Hour
	leaseDropTimeout = 5 * time.Second
)

// leaseWork keeps what a pull, an import or an unpacking writes from containerd's garbage collector until release.
func (r *Runtime) leaseWork(ctx context.Context) (_ context.Context, release func(), err error) {
	id := workLeasePrefix + rand.Text()
	r.images.working.Store(id, struct{}{})
	if _, err := r.client.LeasesService().Create(ctx, leases.WithID(id), leases.WithExpiration(workLeaseLife)); err != nil {
		r.images.working.Delete(id)
		return nil, nil, fmt.Errorf("take a lease: %w", err)
	}
	return leases.WithLease(ctx, id), func() {
		r.images.working.Delete(id)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseDropTimeout)
		defer cancel()
		_ = r.dropLeases(ctx, r.isSpent) // What stays goes with the next release, or expires.
	}, nil
}

// isSpent is also true of the lease of work that a kill of the agent or of containerd has broken off, which may hold
// gigabytes. It lasts until other work ends, so the repetition can still use what was downloaded.
func (r *Runtime) isSpent(lease leases.Lease) bool {
	_, working := r.images.working.Load(lease.ID)
	return !working && strings.HasPrefix(lease.ID, workLeasePrefix)
}

func (r *Runtime) dropLeases(ctx context.Context, unwanted func(leases.Lease) bool) error {
	service := r.client.LeasesService()
	held, err := service.List(ctx)
	if err != nil {
		return err
	}
	for _, lease := range held {
		if !unwanted(lease) {
			continue
		}
		if err := service.Delete(ctx, lease); ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// CollectGarbage returns once the space of removed containers and of broken-off pulls is free, which containerd
// otherwise sees to in its own time.
func (r *Runtime) CollectGarbage(ctx context.Context) error {
	if err := r.dropLeases(ctx, r.isSpent); err != nil {
		return fmt.Errorf("drop the leases of broken-off work: %w", err)
	}
	// A collection is on offer only as part of a deletion.
	service := r.client.LeasesService()
	lease, err := service.Create(ctx, leases.WithRandomID(), leases.WithExpiration(time.Minute))
	if err == nil {
		err = service.Delete(ctx, lease, leases.SynchronousDelete)
	}
	if err != nil {
		return fmt.Errorf("have containerd collect its garbage: %w", err)
	}
	return nil
}
