package runtime

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	apitypes "github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/typeurl/v2"
	"github.com/moby/sys/signal"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/internal/failure"
	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/internal/rpc"
)

// killTimeout is how long a killed process may take to die. Only a hung kernel call takes longer.
const killTimeout = 30 * time.Second

// stopSignal is the signal that asks a container to stop: its own choice, else its image's, else SIGTERM.
func stopSignal(c *v1.Container, imageSignal string) (syscall.Signal, error) {
	name := cmp.Or(imageSignal, "SIGTERM")
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		name = string(*c.Lifecycle.StopSignal)
	}
	parsed, err := signal.ParseSignal(name)
	if err != nil {
		return 0, failure.Configf("the stop signal %q is unknown: set lifecycle.stopSignal to one such as SIGTERM", name)
	}
	return parsed, nil
}

// Terminate sends a run its stop signal. It succeeds if the run has ended.
func (r *Runtime) Terminate(ctx context.Context, run Run) error {
	number, err := r.numberLabel(ctx, run.ID(), labelStopSignal)
	if err == nil {
		_, err = r.client.TaskService().Kill(ctx, &tasksapi.KillRequest{ContainerID: run.ID(), Signal: uint32(number)})
	}
	if err != nil && !alreadyEnded(err) {
		return fmt.Errorf("signal container %s: %w", run.Container.Name, err)
	}
	return nil
}

// Kill sends SIGKILL to all of a run's processes. It succeeds if the run has ended.
func (r *Runtime) Kill(ctx context.Context, run Run) error {
	if err := r.killTask(ctx, run.ID()); err != nil {
		return fmt.Errorf("kill container %s: %w", run.Container.Name, err)
	}
	return nil
}

func (r *Runtime) killTask(ctx context.Context, id string) error {
	_, err := r.client.TaskService().Kill(ctx, &tasksapi.KillRequest{ContainerID: id, Signal: uint32(syscall.SIGKILL), All: true})
	if alreadyEnded(err) {
		return nil
	}
	return err
}

func alreadyEnded(err error) bool {
	return rpc.NotFound(err) || mentions(err, "not running", "No such process")
}

// Release removes all that is left of a run, completes its log, and returns its termination message.
func (r *Runtime) Release(ctx context.Context, run Run, exit Exit) (message string, err error) {
	if err := r.discard(ctx, run.ID()); err != nil {
		return "", err
	}
	// Neither a full disk nor what a container has done to its own files may keep it from restarting.
	log := r.cfg.Log.With("pod", run.Pod.Namespace+"/"+run.Pod.Name, "container", run.Container.Name)
	if err := r.logs.Finish(run.logRun()); err != nil {
		log.Warn("The last lines of a container's log may be missing", "error", err)
	}
	message, err = r.terminationMessage(ctx, run, exit)
	if err != nil {
		log.Warn("Cannot read a container's termination message", "error", err)
	}
	return message, ctx.Err()
}

// discard removes a container in any state: running, ended, half made or half removed.
func (r *Runtime) discard(ctx context.Context, id string) error {
	record, err := r.client.ContainerService().Get(ctx, id)
	if rpc.NotFound(err) {
		return nil
	}
	if err == nil {
		err = r.removeTask(ctx, record)
	}
	if err == nil {
		err = r.removeImageVolumes(ctx, record)
	}
	if err == nil && record.SnapshotKey != "" {
		err = rpc.IgnoreNotFound(r.client.SnapshotService(record.Snapshotter).Remove(ctx, record.SnapshotKey))
	}
	if err == nil {
		err = rpc.IgnoreNotFound(r.client.ContainerService().Delete(ctx, id))
	}
	if err != nil {
		return fmt.Errorf("remove container %.12s: %w", id, err)
	}
	return nil
}

func (r *Runtime) removeTask(ctx context.Context, record containers.Container) error {
	state, err := r.taskState(ctx, record.ID)
	if err == nil && state.Status != task.Status_STOPPED {
		err = r.killAndWait(ctx, record.ID)
	}
	if err != nil && !rpc.NotFound(err) {
		return err
	}
	leave, err := r.shimGate(types.UID(record.Labels[labelPodUID])).enterAlone(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx = context.WithoutCancel(ctx)
	_, err = r.client.TaskService().Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: record.ID})
	if !rpc.NotFound(err) {
		return err
	}
	if err := r.killOrphanedShim(ctx, record); err != nil {
		return err
	}
	if err := r.dismissShim(ctx, record.ID); err != nil {
		return err
	}
	return r.removeOCIState(ctx, record)
}

func (r *Runtime) killAndWait(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	if err := r.killTask(ctx, id); err != nil {
		return err
	}
	if _, err := r.awaitExit(ctx, id, ""); err != nil {
		return fmt.Errorf("wait for the killed process to end: %w", err)
	}
	return nil
}

// killOrphanedShim kills the shim that was started for a container, if no task has come to live in it.
// When containerd 2 dies at that moment, the shim keeps the group's socket and never answers on it.
func (r *Runtime) killOrphanedShim(ctx context.Context, record containers.Container) error {
	shims := processesWith("\x00-namespace\x00" + rpc.Namespace + "\x00-id\x00" + record.ID + "\x00-address\x00")
	if len(shims) == 0 {
		return nil
	}
	group, err := r.client.ContainerService().List(ctx, fmt.Sprintf("labels.%q==%q", labelShimGroup, record.Labels[labelShimGroup]))
	if err != nil {
		return err
	}
	for _, member := range group {
		if _, err := r.taskState(ctx, member.ID); !rpc.NotFound(err) {
			return err
		}
	}
	for _, pid := range shims {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have exited
	}
	return nil
}

// dismissShim ends a shim that an interrupted create has left without a task, and that containerd
// has lost sight of. No call does that, but a failed create does: containerd finds the group's shim,
// has it drop the container, and tells it to exit unless it has others. So this asks for a task
// whose root cannot be mounted.
func (r *Runtime) dismissShim(ctx context.Context, id string) error {
	doomed := &tasksapi.CreateTaskRequest{
		ContainerID: id,
		Rootfs:      []*apitypes.Mount{{Type: "bind", Source: os.DevNull + "/none", Options: []string{"bind"}}},
	}
	_, err := r.client.TaskService().Create(ctx, doomed)
	if status.Code(err) == codes.Unknown {
		// containerd does not say when it fails to delete that create's bundle. Only the next create does.
		_, err = r.client.TaskService().Create(ctx, doomed)
	}
	began := time.Now()
	for bundle, blocked := bundleInTheWay(id, err); blocked; bundle, blocked = bundleInTheWay(id, err) {
		if err := r.outwaitBundle(ctx, id, bundle, began); err != nil {
			return fmt.Errorf("clear up after an interrupted create: %w", err)
		}
		_, err = r.client.TaskService().Create(ctx, doomed)
	}
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.AlreadyExists:
		return fmt.Errorf("clear up after an interrupted create: %w", err)
	default:
		return nil
	}
}

// removeOCIState has the OCI runtime forget a container that no shim knows, and kill what it has of it.
func (r *Runtime) removeOCIState(ctx context.Context, record containers.Container) error {
	root := filepath.Join(r.ociRoot(), rpc.Namespace)
	state := filepath.Join(root, record.ID)
	if !files.Exists(state) {
		return nil
	}
	var shimOptions options.Options
	if err := typeurl.UnmarshalTo(record.Runtime.Options, &shimOptions); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, shimOptions.BinaryName, "--root", root, "delete", "--force", record.ID).CombinedOutput()
	if err != nil && files.Exists(state) {
		return fmt.Errorf("%s delete: %w: %s", shimOptions.BinaryName, err, output)
	}
	return nil
}
