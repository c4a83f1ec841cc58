package runtime

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	apitypes "github.com/containerd/containerd/api/types"
	"github.com/containerd/containerd/api/types/runc/options"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/typeurl/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/rpc"
)

// impossiblePath makes a create fail, since no file can have it.
const impossiblePath = os.DevNull + "/none"

// killTimeout is how long a killed process may take to die. Only a hung kernel call takes longer.
const killTimeout = 30 * time.Second

func (t *taskService) remove(ctx context.Context, record containers.Container) error {
	state, err := t.state(ctx, record.ID)
	if err == nil && state.Status != task.Status_STOPPED {
		err = t.killAndWait(ctx, record.ID)
	}
	if err != nil && !rpc.NotFound(err) {
		return err
	}
	shim := t.shims.shimOf(record)
	leave, err := shim.gate.enterAlone(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx = context.WithoutCancel(ctx)
	shim.hasTask.Store(false) // this may be its last
	if err := t.delete(ctx, record.ID); !rpc.NotFound(err) {
		return err
	}
	shim.suspectOrphans()
	if err := t.stopEmptyShim(ctx, shim, record.ID); err != nil {
		return fmt.Errorf("clear up after an interrupted create: %w", err)
	}
	return t.removeOCIState(ctx, record)
}

// delete copes with a container that the OCI runtime has forgotten already, as after a delete that a crash cut short. The shim
// forgives runc for missing its state, but not crun, which in turn is content with an empty folder.
func (t *taskService) delete(ctx context.Context, id string) error {
	request := &tasksapi.DeleteTaskRequest{ContainerID: id}
	_, err := t.client.TaskService().Delete(ctx, request)
	if state := filepath.Join(t.ociRoot, rpc.Namespace, id); status.Code(err) == codes.Unknown && os.Mkdir(state, 0o700) == nil {
		_, err = t.client.TaskService().Delete(ctx, request)
		_ = os.Remove(state) // if the OCI runtime was not reached
	}
	return err
}

func (t *taskService) killAndWait(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	if err := t.kill(ctx, id); err != nil {
		return err
	}
	if _, err := t.awaitExit(ctx, id, ""); err != nil {
		return fmt.Errorf("wait for the killed process to end: %w", err)
	}
	return nil
}

// stopEmptyShim ends a shim that an interrupted create has left without a task, and that containerd
// has lost sight of. No call does that, but a failed create does: containerd finds the group's shim,
// has it drop the container, and tells it to exit unless it has others. So this asks for a task
// whose root cannot be mounted.
func (t *taskService) stopEmptyShim(ctx context.Context, shim *shim, id string) error {
	doomed := &tasksapi.CreateTaskRequest{
		ContainerID: id,
		Rootfs:      []*apitypes.Mount{{Type: "bind", Source: impossiblePath, Options: []string{"bind"}}},
	}
	for {
		_, err := t.createIn(ctx, shim, doomed)
		if inconclusive(err) {
			return err
		}
		_, blocked := bundleInTheWay(id, err)
		if err := t.clearBundle(ctx, id); err != nil || !blocked {
			return err
		}
	}
}

// inconclusive is true if a create that was meant to fail has not come as far as its flaw.
func inconclusive(err error) bool { return interrupted(err) || status.Code(err) == codes.AlreadyExists }

// removeOCIState has the OCI runtime forget a container that no shim knows, and kill what it has of it.
func (t *taskService) removeOCIState(ctx context.Context, record containers.Container) error {
	root := filepath.Join(t.ociRoot, rpc.Namespace)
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
