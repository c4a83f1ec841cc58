package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/cluster"
	"github.com/minilet/minilet/agent/internal/dirs"
	"github.com/minilet/minilet/agent/internal/manifest"
	"github.com/minilet/minilet/agent/internal/report"
	"github.com/minilet/minilet/agent/internal/workload"
)

// Reset stops every pod gracefully and removes all that the agent has put on the host, except for claims unless asked.
// It needs the agent to be stopped, and containerd to answer.
func Reset(ctx context.Context, config Config, claims bool) error {
	config.ReserveHugepages = nil
	p, err := assemble(ctx, config)
	if err != nil {
		return err
	}
	if err := errors.Join(p.purge(ctx, claims), p.close()); err != nil {
		return err
	}
	// What is not empty holds something of the user's.
	for _, dir := range []string{config.ImageDir, config.LogDir} {
		_ = syscall.Rmdir(dir)
	}
	dirs.Release(config.RunDir, config.ownDirs())
	dirs.Release(config.StateDir, config.ownDirs())
	return nil
}

func (p *parts) purge(ctx context.Context, claims bool) error {
	if _, err := p.runtime.Version(ctx); err != nil {
		return fmt.Errorf("nothing was removed: %w", err)
	}
	p.stopPods(ctx)
	if err := p.runtime.Purge(ctx); err != nil {
		return err
	}
	// With the containers gone, nothing stands in the way of the rest.
	state := p.config.StateDir
	faults := []error{
		p.cgroups.Purge(ctx), p.volumes.Purge(claims), p.pods.Purge(), p.node.Purge(), p.services.Purge(),
		manifest.Purge(state), workload.Purge(state), report.Purge(state), api.PurgeAuthority(state),
		cluster.Purge(p.config.credentials(), p.config.RunDir),
	}
	if p.private != nil {
		faults = append(faults, p.private.Purge(ctx))
	}
	return errors.Join(faults...)
}

// stopPods gives the pods the time that they would have at a shutdown.
func (p *parts) stopPods(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.config.ShutdownGracePeriod)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	p.pods.WithdrawUndeclared()
	p.pods.UnbindAll()
	running.Go(func() { p.pods.Run(ctx) })
	if err := p.pods.AwaitRemoval(ctx); err != nil {
		p.log.Warn("Killing what is left", "error", err)
	}
}
