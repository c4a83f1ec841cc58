package runtime

import (
	"context"
	"os"
	"runtime/debug"
	"slices"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cgroups"
	"github.com/minilet/minilet/runtime/internal/holder"
)

// holderUser owns no file and shares its ID with no usual account.
const holderUser = 65535

// ensureHolder returns the PID of the process that keeps the pod's shared process namespace alive,
// and starts one if there is none. Unlike the others, a PID namespace ends with its first process.
func (r *Runtime) ensureHolder(ctx context.Context, pod *v1.Pod) (uint32, error) {
	lock := r.locks(pod.UID).holder
	if err := lock.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer lock.Release(1)

	id := containerID(pod.UID, "", 0)
	state, err := r.taskState(ctx, id)
	switch {
	case err != nil && !notFound(err):
		return 0, err
	case state.GetStatus() == task.Status_RUNNING:
		return state.Pid, nil
	}

	root := r.sandbox(pod.UID).path("holder")
	if err := os.MkdirAll(root, 0o755); err != nil {
		return 0, err
	}
	if err := os.Chown(root, holderUser, holderUser); err != nil {
		return 0, err
	}
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	placement := r.cfg.Cgroups.Container(pod, nil, id)
	spec := holderSpec(root, program, placement)
	spec.Linux.Namespaces = append(spec.Linux.Namespaces, r.sandbox(pod.UID).ociNamespaces(pod)...)
	record, err := r.newRecord(pod, id, spec, placement.Systemd)
	if err != nil {
		return 0, err
	}
	if err := r.createRecord(ctx, record); err != nil {
		return 0, err
	}
	pid, err := r.createTask(ctx, pod.UID, &tasksapi.CreateTaskRequest{ContainerID: id})
	if err != nil {
		return 0, err
	}
	return pid, r.startTask(ctx, id)
}

// holderSpec runs this very program, without any privilege, in a read-only root that holds nothing else.
func holderSpec(root, program string, placement cgroups.Placement) *specs.Spec {
	spec := newSpec(placement)
	spec.Root = &specs.Root{Path: root, Readonly: true}
	spec.Process.Args = []string{holder.Path}
	spec.Process.Env = []string{"GOMAXPROCS=1"}
	spec.Process.User = specs.User{UID: holderUser, GID: holderUser}
	spec.Process.NoNewPrivileges = true
	spec.Process.Capabilities = &specs.LinuxCapabilities{}
	spec.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}}
	spec.Linux.MaskedPaths, spec.Linux.ReadonlyPaths = maskedPaths, readOnlyPaths
	spec.Mounts = []specs.Mount{procMount, devMount, bindMount(program, holder.Path, "ro")}
	if linkedDynamically() {
		for _, libraries := range []string{"/lib", "/lib64", "/usr/lib", "/usr/lib64"} {
			if fileExists(libraries) {
				spec.Mounts = append(spec.Mounts, bindMount(libraries, libraries, "ro"))
			}
		}
	}
	return spec
}

// linkedDynamically is true of a plain `go install` on a machine with a C compiler.
func linkedDynamically() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"})
}
