// Package private runs a containerd of minilet's own, for a host that has none. It owns that daemon's configuration,
// folders and output. The daemon outlives the agent, is adopted by the next one, and is restarted whenever it dies.
package private

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/internal/process"
	"github.com/minilet/minilet/runtime/internal/retry"
	"github.com/minilet/minilet/systemd"
)

const (
	scope = "minilet-containerd.scope"

	startTimeout = 2 * time.Minute
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second

	// maxAddress is containerd's limit on a socket's path, less the suffix of its second socket.
	maxAddress = 104 - len(".ttrpc")
)

// unneededPlugins covers containerd 1.6 to 2.x, each of which ignores the names that it does not know.
var unneededPlugins = []string{
	"io.containerd.grpc.v1.cri",
	"io.containerd.cri.v1.images",
	"io.containerd.cri.v1.runtime",
	"io.containerd.podsandbox.controller.v1.podsandbox",
	"io.containerd.nri.v1.nri",                   // would take the host's NRI socket
	"io.containerd.internal.v1.opt",              // would write to /opt
	"io.containerd.internal.v1.restart",          // polls
	"io.containerd.monitor.container.v1.restart", // polls
	"io.containerd.internal.v1.tracing",
	"io.containerd.tracing.processor.v1.otlp",
	"io.containerd.snapshotter.v1.aufs", // would load a kernel module
	"io.containerd.snapshotter.v1.devmapper",
}

// Config says where a private containerd lives: in a folder "containerd" of each directory.
type Config struct {
	StateDir, RunDir string
	Log              *slog.Logger
}

// Containerd is a containerd of minilet's own. It outlives the agent, so that its pods do.
type Containerd struct {
	dataDir, runDir string
	log             *slog.Logger

	detach     context.CancelFunc
	supervised chan struct{} // closed when the supervisor has ended
}

// Listening says whether a private containerd answers in the run directory, as one does that an earlier agent left running.
func (cfg Config) Listening(ctx context.Context) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", (&Containerd{runDir: cfg.runDir()}).Address())
	return err == nil && conn.Close() == nil
}

func (cfg Config) runDir() string { return filepath.Join(cfg.RunDir, "containerd") }

// Start adopts the containerd that an earlier agent left running, or starts one from PATH, and
// returns once it listens. It is then restarted whenever it dies, until Detach or Stop; ctx bounds only
// the start.
func Start(ctx context.Context, cfg Config) (*Containerd, error) {
	dataDir, dataErr := filepath.Abs(filepath.Join(cfg.StateDir, "containerd"))
	runDir, runErr := filepath.Abs(cfg.runDir())
	if err := errors.Join(dataErr, runErr); err != nil {
		return nil, err
	}
	_ = os.Chmod(runDir, 0o711) // an earlier release made it 0700
	p := &Containerd{dataDir: dataDir, runDir: runDir, log: cmp.Or(cfg.Log, slog.Default()), supervised: make(chan struct{})}
	if len(p.Address()) > maxAddress {
		return nil, fmt.Errorf("the private containerd's socket %s is longer than %d bytes: choose a shorter run directory",
			p.Address(), maxAddress)
	}
	daemon, err := p.ensureRunning(ctx)
	if err != nil {
		return nil, err
	}
	ctx, p.detach = context.WithCancel(context.WithoutCancel(ctx))
	go p.supervise(ctx, daemon)
	return p, nil
}

// Address returns the path of its socket.
func (p *Containerd) Address() string { return filepath.Join(p.runDir, "containerd.sock") }

func (p *Containerd) configPath() string { return filepath.Join(p.runDir, "config.toml") }

func (p *Containerd) output() daemonOutput {
	return daemonOutput(filepath.Join(p.dataDir, "containerd.log"))
}

func (p *Containerd) ensureRunning(ctx context.Context) (*process.Daemon, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	daemon, err := findDaemon(p.configPath())
	if daemon == nil && err == nil {
		if err = p.writeConfig(); err == nil {
			daemon, err = startDaemon(p.configPath(), p.output())
		}
	}
	if err != nil {
		return nil, err
	}
	if systemd.Booted() { // For an adopted one too: its agent may have died just before this step.
		if err := systemd.MoveToScope(ctx, scope, "minilet's private containerd and its shims", daemon.PID); err != nil {
			p.log.Warn("The private containerd has no scope of its own; stopping the service may end its pods", "error", err)
		}
	}
	if err := p.awaitListening(ctx, daemon); err != nil {
		daemon.Release()
		return nil, err
	}
	return daemon, nil
}

func (p *Containerd) writeConfig() error {
	type listener struct {
		Address string `toml:"address"`
	}
	type plugins struct {
		// The collector looks for garbage for ever, at intervals that follow from this share of its time. With the
		// default, that is dozens of times a second on a small database. With zero it is once a second.
		Collector struct {
			PauseThreshold float64 `toml:"pause_threshold"`
		} `toml:"io.containerd.gc.v1.scheduler"`
	}
	config, err := toml.Marshal(struct {
		Version         int      `toml:"version"`
		Root            string   `toml:"root"`
		State           string   `toml:"state"`
		Imports         []string `toml:"imports"` // left unset, it would bring in the host's drop-ins
		DisabledPlugins []string `toml:"disabled_plugins"`
		GRPC            listener `toml:"grpc"`
		TTRPC           listener `toml:"ttrpc"`
		Plugins         plugins  `toml:"plugins"`
	}{
		Version:         2,
		Root:            filepath.Join(p.dataDir, "root"),
		State:           filepath.Join(p.runDir, "state"),
		Imports:         []string{},
		DisabledPlugins: unneededPlugins,
		GRPC:            listener{p.Address()},
		TTRPC:           listener{p.Address() + ".ttrpc"},
	})
	// The root of a pod's user namespace has to pass through to its bundle.
	if err := errors.Join(err, os.MkdirAll(p.dataDir, 0o700), os.MkdirAll(p.runDir, 0o711)); err != nil {
		return err
	}
	return renameio.WriteFile(p.configPath(), config, 0o600, renameio.WithTempDir(p.runDir))
}

func (p *Containerd) awaitListening(ctx context.Context, daemon *process.Daemon) error {
	var dialer net.Dialer
	for {
		if conn, err := dialer.DialContext(ctx, "unix", p.Address()); err == nil {
			return conn.Close()
		}
		select {
		case <-daemon.Exited:
			return fmt.Errorf("it exited; %s", p.output().lastLine())
		case <-ctx.Done():
			return fmt.Errorf("process %d does not listen: %w; %s", daemon.PID, ctx.Err(), p.output().lastLine())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (p *Containerd) supervise(ctx context.Context, daemon *process.Daemon) {
	defer close(p.supervised)
	backoff := firstBackoff
	for {
		upSince := time.Now()
		p.awaitExit(ctx, daemon)
		if time.Since(upSince) > maxBackoff {
			backoff = firstBackoff
		}
		err := fmt.Errorf("it exited; %s", p.output().lastLine())
		for ; err != nil; backoff = min(2*backoff, maxBackoff) {
			if ctx.Err() != nil {
				return
			}
			p.log.Warn("The private containerd is down; starting it again", "in", backoff, "error", err)
			if retry.Pause(ctx, backoff) != nil {
				return
			}
			daemon, err = p.ensureRunning(ctx)
		}
	}
}

// awaitExit keeps the daemon's output in bounds until it exits or ctx ends.
func (p *Containerd) awaitExit(ctx context.Context, daemon *process.Daemon) {
	defer daemon.Release()
	for {
		if err := p.output().trim(); err != nil {
			p.log.Warn("Cannot trim the private containerd's output", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-daemon.Exited:
			return
		case <-time.After(time.Minute):
		}
	}
}

// Detach ends the supervision. containerd lives on, for the next Start to adopt.
func (p *Containerd) Detach() {
	p.detach()
	<-p.supervised
}

// Stop ends containerd, but not its containers: remove those first.
func (p *Containerd) Stop(ctx context.Context) error {
	p.Detach()
	daemon, err := findDaemon(p.configPath())
	if daemon != nil {
		defer daemon.Release()
		err = daemon.Stop(ctx, unix.SIGTERM, unix.SIGKILL)
	}
	if err != nil {
		return fmt.Errorf("stop the private containerd: %w", err)
	}
	return nil
}

// Purge stops containerd and deletes its folders, with all its images.
func (p *Containerd) Purge(ctx context.Context) error {
	if err := p.Stop(ctx); err != nil {
		return err
	}
	for _, dir := range []string{p.runDir, p.dataDir} {
		if err := files.UnmountAndRemove(dir, 0); err != nil {
			return fmt.Errorf("delete the private containerd's folder: %w", err)
		}
	}
	return nil
}
