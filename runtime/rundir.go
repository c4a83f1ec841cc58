package runtime

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/logs"
)

// The kubelet's caps on termination messages.
const (
	maxMessageBytes    = 4096
	maxPodMessageBytes = 12 * 1024 // shared evenly by a pod's containers
	maxLogMessageBytes = 2048
	maxLogMessageLines = 80
)

// A runDir is one run's folder in the sandbox:
//
//	started          exists from just before the task is started: containerd forgets ended tasks
//	termination-log  mounted into the container, which can change its content but not replace it
//	stdin            a FIFO, for a container that asks to have its standard input held open
//	exec-*           the FIFOs of an Exec
//
// It outlives Release, so that a repeated call finds the same.
type runDir string

func (r *Runtime) runDir(run Run) runDir {
	return runDir(filepath.Join(r.sandbox(run.Pod.UID).Path("runs"), run.Container.Name, strconv.Itoa(int(run.Attempt))))
}

func (d runDir) path(name string) string { return filepath.Join(string(d), name) }

func (d runDir) terminationLog() string { return d.path("termination-log") }

func (d runDir) started() bool { return files.Exists(d.path("started")) }

func (d runDir) markStarted() error { return os.WriteFile(d.path("started"), nil, 0o600) }

// prepareRunDir gives a run that has not been started a fresh folder, and drops that of the run before last.
func (r *Runtime) prepareRunDir(run Run) error {
	dir := r.runDir(run)
	old := r.runDir(Run{run.Pod, run.Container, run.Attempt - 2})
	if err := errors.Join(os.RemoveAll(string(old)), os.RemoveAll(string(dir))); err != nil {
		return err
	}
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return err
	}
	if run.Container.Stdin {
		if err := unix.Mkfifo(dir.path("stdin"), 0o600); err != nil {
			return err
		}
	}
	return files.WriteInPlace(dir.terminationLog(), nil, 0o666)
}

// terminationMessage is what the run wrote to its termination log or, if it asked for that and
// failed without a word, the end of its output.
func (r *Runtime) terminationMessage(ctx context.Context, run Run, exit Exit) (string, error) {
	message, err := files.ReadTail(r.runDir(run).terminationLog(), maxMessageBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if len(message) == 0 && exit.Code != 0 && run.Container.TerminationMessagePolicy == v1.TerminationMessageFallbackToLogsOnError {
		output := tailBuffer{limit: maxLogMessageBytes}
		if err := r.cfg.Logs.Read(ctx, run.Log(), logs.ReadOptions{TailLines: new(int64(maxLogMessageLines))}, &output); err != nil {
			return "", err
		}
		message = output.tail
	}
	spec := &run.Pod.Spec
	share := maxPodMessageBytes / max(1, len(spec.InitContainers)+len(spec.Containers)+len(spec.EphemeralContainers))
	return string(bytes.ToValidUTF8(message[:min(len(message), share)], nil)), nil
}

// tailBuffer keeps the last bytes written to it.
type tailBuffer struct {
	limit int
	tail  []byte
}

func (b *tailBuffer) Write(p []byte) (int, error) {
	b.tail = append(b.tail, p...)
	b.tail = b.tail[max(0, len(b.tail)-b.limit):]
	return len(p), nil
}
