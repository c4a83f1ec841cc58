package agent

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/cidrs"
	"github.com/minilet/minilet/agent/internal/cluster"
	"github.com/minilet/minilet/agent/internal/dirs"
	"github.com/minilet/minilet/agent/internal/eviction"
	"github.com/minilet/minilet/agent/internal/legacy"
	"github.com/minilet/minilet/agent/internal/report"
)

// Reset stops every pod gracefully and removes all that the agent has put on the host, except for claims unless asked.
// It needs the agent to be stopped, and containerd to answer.
func Reset(ctx context.Context, config Config, claims bool) error {
	if err := prepareProcess(config); err != nil {
		return err
	}
	config.ReserveHugepages = nil
	p, err := assemble(ctx, config)
	if err != nil {
		return err
	}
	if err := errors.Join(p.purge(ctx, claims), p.close()); err != nil {
		return err
	}
	if err := config.layout().Forget(); err != nil {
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
		p.cgroups.Purge(ctx), p.volumes.Purge(claims), p.pods.Purge(), p.services.Purge(),
		cidrs.Purge(state), report.Purge(state), eviction.Purge(p.config.RunDir), api.PurgeAuthority(state),
		cluster.Purge(p.config.credentials(), p.config.RunDir),
	}
	emptied, err := p.store.Purge()
	if faults = append(faults, err); emptied {
		faults = append(faults, legacy.Files{StateDir: state}.Purge())
	}
	if p.private != nil {
		faults = append(faults, p.private.Purge(ctx))
	}
	return errors.Join(faults...)
}

// stopPods gives the pods the time that they would have at a shutdown.
func (p *parts) stopPods(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, p.config.ShutdownGracePeriod)
	defer cancel()
	if err := p.pods.RemoveAll(ctx); err != nil {
		p.log.Warn("Killing what is left", "error", err)
	}
}
