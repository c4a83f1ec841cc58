package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/workload"
)

// addWorkloads runs the controller until running ends, and no longer: a shutdown is no time to start or replace pods.
func (p *parts) addWorkloads(running context.Context) (err error) {
	p.workloads, err = workload.Recover(workload.Config{
		StateDir: p.config.StateDir, RetryAfter: p.pods.Backoff.After, MakeClaim: p.makeClaim, Store: p.store, Node: p.node, Pods: p.pods,
	})
	p.loops = append(p.loops, p.workloads.Responsive)
	p.always(func(ctx context.Context) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(running, stop)()
		p.workloads.Run(ctx)
	})
	return err
}

// makeClaim leaves the claim undeclared, so that it can be deleted once no pod uses it.
func (p *parts) makeClaim(claim *v1.PersistentVolumeClaim) error {
	defer p.volumes.UndeclareClaim(claim.Namespace, claim.Name)
	return p.volumes.DeclareClaim(claim)
}
