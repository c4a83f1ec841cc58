package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/minilet/minilet/agent/internal/manifest"
	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/pulse"
	"github.com/minilet/minilet/hugepages"
	"github.com/minilet/minilet/systemd"
)

// Run keeps the pods of the manifest directory running until ctx ends. It then leaves them running, unless the host is
// shutting down or Config.StopPodsOnExit is set. SIGHUP makes it read the directory again.
func Run(ctx context.Context, config Config) (err error) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	// Not in assemble: a reset has to work whatever the machine has.
	if err := node.CheckReserved(config.SystemReserved, config.StateDir); err != nil {
		return err
	}
	p, err := assemble(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	p.log.Info("Starting", "version", Version(), "node", config.NodeName, "manifests", config.Manifests, "cgroupDriver", config.CgroupDriver)
	directory, err := manifest.NewDirectory(config.Manifests, config.StateDir, config.manifestOptions())
	if err != nil {
		return err
	}
	p.runtime.WatchArchives(config.ImageDir, p.reportImport)
	if err := p.addWorkloads(ctx); err != nil {
		return err
	}
	source := newDirectorySource(p, &directory.Pulse)
	p.loops = append(p.loops, func() error { return directory.Pulse.Check("manifest", pulse.Patience) })

	p.followNode()
	p.addProfiles()
	p.always(p.returnMemory)
	p.always(p.runtime.KeepNetwork)
	p.after(source.read, p.reportStatus)
	p.always(func(ctx context.Context) { systemd.Watchdog(ctx, p.responsive) })
	// A reload ends by saying that the agent is ready.
	p.after(source.read, func(ctx context.Context) { p.reloadOn(ctx, hangups, directory) })
	// Started sooner, a recovered pod would find its ConfigMaps and Secrets missing.
	p.after(source.read, p.pods.Run)
	if err := errors.Join(p.addMetrics(source.read), p.addReport(source.read), p.addCluster(source.read)); err != nil {
		return err
	}
	p.addEviction(ctx, source)
	if err := p.addAPI(source); err != nil {
		return err
	}
	return p.serve(ctx, directory, source)
}

// serve runs the tasks. They outlast ctx, to see the pods through a shutdown.
func (p *parts) serve(ctx context.Context, directory *manifest.Directory, source *directorySource) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	tasks, life := errgroup.WithContext(life)
	for _, task := range p.tasks {
		tasks.Go(func() error { return task(life) })
	}
	tasks.Go(func() error {
		defer end()
		watching, stopWatching := context.WithCancel(life)
		defer context.AfterFunc(ctx, stopWatching)()
		if err := directory.Watch(watching, p.declared.tracking(source.apply)); watching.Err() == nil {
			return fmt.Errorf("watch %s: %w", p.config.Manifests, err)
		}
		return p.leave(life)
	})
	return tasks.Wait()
}

// responsive fails if a loop or a pod's worker hangs. It decides for both the watchdog and /healthz.
func (p *parts) responsive(ctx context.Context) error {
	var hangs []error
	for _, check := range p.loops {
		hangs = append(hangs, check())
	}
	return errors.Join(append(hangs, p.pods.Responsive(ctx))...)
}

// leave stops the pods where the agent's end calls for it.
func (p *parts) leave(ctx context.Context) error {
	systemd.Stopping(p.config.ShutdownGracePeriod)
	if ctx.Err() != nil || !p.config.StopPodsOnExit && !systemd.HostShuttingDown(ctx) {
		p.log.Info("Stopping; the pods run on")
		return nil
	}
	p.log.Info("Stopping the pods", "budget", p.config.ShutdownGracePeriod)
	err := p.pods.Suspend(ctx, p.config.ShutdownGracePeriod)
	p.podsStopped = err == nil
	return err
}

func (p *parts) reloadOn(ctx context.Context, hangups <-chan os.Signal, directory *manifest.Directory) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			systemd.Reloading()
			p.log.Info("Reading the manifests again, and retrying what has failed")
			directory.Rescan()
			p.pods.Refresh()
			systemd.Ready(p.summary())
		}
	}
}

// reserveHugepages comes before the node is measured, or pods would be admitted to memory that is about to go.
func (p *parts) reserveHugepages(ctx context.Context) error {
	for _, size := range slices.Sorted(maps.Keys(p.config.ReserveHugepages)) {
		wanted := p.config.ReserveHugepages[size]
		got, err := hugepages.Reserve(size, wanted)
		if err != nil {
			return fmt.Errorf("reserve-hugepages: %w", err)
		}
		level := slog.LevelInfo
		if got < wanted {
			level = slog.LevelWarn
		}
		p.log.Log(ctx, level, fmt.Sprintf("Reserved %d of %d hugepages", got, wanted), "pageSize", resource.NewQuantity(size, resource.BinarySI))
	}
	return nil
}
