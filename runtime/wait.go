package runtime

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"github.com/minilet/minilet/runtime/internal/retry"
	"github.com/minilet/minilet/runtime/rpc"
)

const (
	// killedCode is the exit code of a process that SIGKILL ended, and of one whose end nobody saw.
	killedCode = 128 + int32(syscall.SIGKILL)
	// waitRetryPause follows a wait that failed.
	waitRetryPause = 100 * time.Millisecond
)

// Wait returns how a started run ended. It waits on through containerd's restarts, and fails only
// when ctx ends. It kills a run whose output can no longer be stored, as that would hang.
func (r *Runtime) Wait(ctx context.Context, run Run) (Exit, error) {
	watch, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	logFault := make(chan error, 1)
	go r.killOnLogFault(watch, run, logFault)

	ended, err := r.tasks.awaitExit(ctx, run.ID(), "")
	if rpc.NotFound(err) {
		return Exit{
			Code: killedCode, At: time.Now(), Reason: "ContainerStatusUnknown",
			Message: "The container has ended, and containerd no longer knows how",
		}, nil
	}
	if err != nil {
		return Exit{}, err
	}
	exit := Exit{Code: int32(ended.ExitStatus), At: ended.ExitedAt.AsTime().Local(), Reason: "Error"}
	switch {
	case exit.Code == 0:
		exit.Reason = "Completed"
	case len(logFault) > 0:
		exit.Reason, exit.Message = "LogWriteFailed", (<-logFault).Error()
	case r.oomKilled(ctx, run, exit.Code):
		exit.Reason = "OOMKilled"
	}
	return exit, nil
}

func (r *Runtime) killOnLogFault(ctx context.Context, run Run, cause chan<- error) {
	select {
	case <-ctx.Done():
		return
	case fault := <-r.cfg.Logs.Faulted(run.Log()):
		cause <- fmt.Errorf("the container was killed because its output could not be stored: %w", fault)
	}
	for r.Kill(ctx, run) != nil {
		if retry.Pause(ctx, waitRetryPause) != nil {
			return
		}
	}
}

// oomKilled asks the cgroup's counters, as containerd's OOM event can be missed.
func (r *Runtime) oomKilled(ctx context.Context, run Run, code int32) bool {
	// systemd removes an empty scope, and the pod's counter may have been raised by a neighbour.
	if code != killedCode && r.cfg.Cgroups.Container(run.Pod, run.Container, run.ID()).Systemd {
		return false
	}
	baseline, err := r.numberLabel(ctx, run.ID(), labelOOMBaseline)
	return err == nil && r.cfg.Cgroups.OOMKilled(run.Pod, run.ID(), baseline)
}

func (r *Runtime) numberLabel(ctx context.Context, id, label string) (uint64, error) {
	record, err := r.client.ContainerService().Get(ctx, id)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(record.Labels[label], 10, 64)
}
