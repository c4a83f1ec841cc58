// Package keeper has a log keeper standing by, to copy the containers' output when the agent ends. The keeper's own code
// is in package logs.
//
// Every agent starts its own keeper and kills the last one's. So a keeper has the release and the limits of its agent,
// and the two need no protocol.
package keeper

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/internal/process"
	"github.com/minilet/minilet/runtime/internal/retry"
	"github.com/minilet/minilet/runtime/logs"
	"github.com/minilet/minilet/systemd"
)

const (
	keeperScope = logs.KeeperName + ".scope"

	keeperScopeTimeout = 30 * time.Second
	keeperBackoff      = 100 * time.Millisecond
	keeperBackoffMax   = time.Minute
)

// Supervisor restarts the agent's keeper whenever it dies.
type Supervisor struct {
	cfg        logs.Config
	detach     context.CancelFunc
	supervised chan struct{} // closed when the keeper has been ended or left to itself
}

// Start comes before logs.Open, which waits for the last agent's keeper to end. It starts the new keeper before it ends
// the old one, so that there is one whenever the agent may die.
func Start(cfg logs.Config) (*Supervisor, error) {
	ctx, detach := context.WithCancel(context.Background())
	s := &Supervisor{cfg: cfg, detach: detach, supervised: make(chan struct{})}
	keeper := startKeeper(ctx, cfg)
	err := endOtherKeepers(ctx, cfg.SpoolDir, keeper.pid())
	go s.supervise(ctx, keeper)
	if err != nil {
		s.HandOver()
		return nil, err
	}
	return s, nil
}

// HandOver comes after the agent's logs.Manager is closed. It leaves the copying to the keeper, or ends the keeper if no
// container runs.
func (s *Supervisor) HandOver() {
	s.detach()
	<-s.supervised
}

func (s *Supervisor) supervise(ctx context.Context, keeper *logKeeper) {
	defer close(s.supervised)
	for backoff := keeperBackoff; ctx.Err() == nil; backoff = min(2*backoff, keeperBackoffMax) {
		upSince := time.Now()
		select {
		case <-ctx.Done():
			continue
		case <-keeper.exited:
		}
		if time.Since(upSince) > keeperBackoffMax {
			backoff = keeperBackoff
		}
		s.cfg.Log.Warn("The log keeper is down; starting it again", "in", backoff, "error", keeper.err)
		_ = retry.Pause(ctx, backoff) // An agent that is leaving needs its keeper at once.
		keeper = startKeeper(context.WithoutCancel(ctx), s.cfg)
	}
	// By way of the keeper, which still has the spools if the state's disk has been unmounted or covered.
	if logs.HasWriters(workingDir(keeper.pid())) {
		keeper.takeOver()
	} else {
		keeper.kill()
	}
}

// A logKeeper is this agent's own keeper. One that could not be started has exited.
type logKeeper struct {
	process *os.Process // nil if it could not be started
	stdin   io.Closer   // the kernel closes it if the agent is killed
	exited  chan struct{}
	err     error // why it has exited
}

func startKeeper(ctx context.Context, cfg logs.Config) *logKeeper {
	k := &logKeeper{exited: make(chan struct{})}
	cmd, err := logs.KeeperCommand(cfg)
	if err == nil {
		err = k.start(cmd)
	}
	if err != nil {
		k.err = err
		close(k.exited)
		return k
	}
	if systemd.Booted() {
		ctx, cancel := context.WithTimeout(ctx, keeperScopeTimeout)
		defer cancel()
		if err := systemd.MoveToScope(ctx, keeperScope, "minilet's log keeper", k.pid()); err != nil {
			cfg.Log.Warn("The log keeper has no scope of its own; stopping the service will lift the log limits", "error", err)
		}
	}
	return k
}

func (k *logKeeper) start(cmd *exec.Cmd) (err error) {
	var output bytes.Buffer
	cmd.Stderr = &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Out of reach of the terminal's Ctrl-C.
	if k.stdin, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	k.process = cmd.Process
	go func() {
		defer close(k.exited)
		if k.err = cmd.Wait(); k.err != nil && output.Len() > 0 {
			k.err = fmt.Errorf("%w: %.1000s", k.err, bytes.TrimSpace(output.Bytes()))
		}
	}()
	return nil
}

func (k *logKeeper) pid() int {
	if k.process == nil {
		return 0
	}
	return k.process.Pid
}

func (k *logKeeper) takeOver() {
	if k.process != nil {
		_ = k.stdin.Close() // It is closed already if the keeper has exited.
	}
}

func (k *logKeeper) kill() {
	if k.process != nil {
		_ = k.process.Kill() // It may have exited.
	}
	<-k.exited
}

// endOtherKeepers kills what earlier agents have left. There are two if one of them died in Start.
func endOtherKeepers(ctx context.Context, spoolDir string, own int) error {
	for {
		keeper, err := process.Find(func(pid int) bool { return pid != own && isKeeper(pid, spoolDir) })
		if keeper != nil {
			err = keeper.Stop(ctx, unix.SIGKILL)
			keeper.Release()
		}
		if err != nil {
			return fmt.Errorf("end the last agent's log keeper: %w", err)
		}
		if keeper == nil {
			return nil
		}
	}
}

func workingDir(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/cwd" }

func isKeeper(pid int, spoolDir string) bool {
	if !strings.HasPrefix(process.CommandLine(pid), logs.KeeperName+"\x00") {
		return false
	}
	theirs, _ := os.Stat(workingDir(pid))
	ours, _ := os.Stat(spoolDir)
	return os.SameFile(theirs, ours) // false if either is missing
}
