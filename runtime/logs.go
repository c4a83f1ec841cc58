package runtime

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/internal/logs"
)

// Logs writes a run's output to w as `kubectl logs` shows it. Of opts it uses Follow, SinceSeconds,
// SinceTime, Timestamps, TailLines and LimitBytes. Following ends when the run is released.
func (r *Runtime) Logs(ctx context.Context, run Run, opts v1.PodLogOptions, w io.Writer) error {
	return r.logs.Read(ctx, run.logRun(), readOptions(opts, time.Now()), w)
}

func readOptions(opts v1.PodLogOptions, now time.Time) logs.ReadOptions {
	read := logs.ReadOptions{Follow: opts.Follow, Timestamps: opts.Timestamps, TailLines: opts.TailLines, LimitBytes: opts.LimitBytes}
	if opts.SinceTime != nil {
		read.Since = opts.SinceTime.Time
	}
	if opts.SinceSeconds != nil {
		read.Since = time.Unix(now.Unix()-*opts.SinceSeconds, int64(now.Nanosecond())) // A Duration could overflow.
	}
	return read
}

// LogFolder returns the folder of a container's logs, which need not exist.
func (r *Runtime) LogFolder(pod *v1.Pod, container *v1.Container) string {
	return r.logs.Folder(Run{Pod: pod, Container: container}.logRun())
}

// RemoveLogs deletes all logs of a pod.
func (r *Runtime) RemoveLogs(uid types.UID) error {
	return r.logs.Remove(uid)
}

// LoggedPods lists the pods that have logs. Folders that others keep in the log directory are left out.
func (r *Runtime) LoggedPods() []types.UID {
	return r.logs.Pods()
}

func (run Run) logRun() logs.Run {
	return logs.Run{
		Namespace: run.Pod.Namespace,
		Pod:       run.Pod.Name,
		UID:       run.Pod.UID,
		Container: run.Container.Name,
		Attempt:   run.Attempt,
	}
}

func (cfg Config) logsConfig() logs.Config {
	return logs.Config{
		SpoolDir: filepath.Join(cfg.StateDir, "spool"), LogDir: cfg.LogDir,
		MaxSize: cfg.LogMaxSize, MaxFiles: cfg.LogMaxFiles, Trouble: cfg.logTrouble(), Log: cfg.Log,
	}
}

func (cfg Config) logTrouble() func(logs.Run, error) {
	if cfg.LogTrouble == nil {
		return nil
	}
	return func(run logs.Run, err error) {
		pod := v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: run.Namespace, Name: run.Pod, UID: run.UID}
		cfg.LogTrouble(pod, fmt.Errorf("container %s: %w", run.Container, err))
	}
}
