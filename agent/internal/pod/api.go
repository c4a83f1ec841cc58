package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/runtime"
)

// The methods in this file serve the API. They work from the published status, which is what their caller saw.

// Logs writes the log of a container's latest run, or of the one that its lastState shows.
func (m *Manager) Logs(ctx context.Context, pod *v1.Pod, opts v1.PodLogOptions, out io.Writer) error {
	run, status, err := m.lookUp(pod, opts.Container)
	if err != nil {
		return err
	}
	last := status.LastTerminationState.Terminated
	switch waiting := status.State.Waiting; {
	case opts.Previous && last == nil:
		return apierrors.NewBadRequest(fmt.Sprintf("previous terminated container %q in pod %q not found", opts.Container, pod.Name))
	case waiting != nil && last == nil:
		return apierrors.NewBadRequest(fmt.Sprintf("container %q in pod %q is waiting to start: %s", opts.Container, pod.Name, waiting.Reason))
	case (opts.Previous || waiting != nil) && last.ContainerID != status.ContainerID:
		run.Attempt--
	}
	err = m.LogFiles.Read(ctx, run.Log(), readOptions(opts, time.Now()), out)
	if errors.Is(err, fs.ErrNotExist) { // as after a restore, or a reboot with the logs in RAM
		return apierrors.NewBadRequest(fmt.Sprintf("the log of container %q in pod %q is no longer on this node", opts.Container, pod.Name))
	}
	return err
}

// Exec runs a process in a running container.
func (m *Manager) Exec(ctx context.Context, pod *v1.Pod, container string, process runtime.Process) (int, error) {
	run, err := m.lookUpRunning(pod, container)
	if err != nil {
		return 0, err
	}
	return m.Runtime.Exec(ctx, run, process)
}

// Attach connects a client to a running container's own process.
func (m *Manager) Attach(ctx context.Context, pod *v1.Pod, container string, client runtime.Attachment) error {
	run, err := m.lookUpRunning(pod, container)
	if err != nil {
		return err
	}
	return m.Runtime.Attach(ctx, run, client)
}

func (m *Manager) lookUpRunning(pod *v1.Pod, container string) (runtime.Run, error) {
	run, status, err := m.lookUp(pod, container)
	if err == nil && status.State.Running == nil {
		err = apierrors.NewBadRequest(fmt.Sprintf("container %q in pod %q is not running", container, pod.Name))
	}
	return run, err
}

// Dial connects to a port inside a pod.
func (m *Manager) Dial(ctx context.Context, pod *v1.Pod, port int32) (net.Conn, error) {
	pod, err := m.published(pod)
	if err != nil {
		return nil, err
	}
	return m.Sandboxes.Dial(ctx, pod, port)
}

// DeletePod stops a pod, with its own grace period unless one is given. If it is still declared, it is made anew.
func (m *Manager) DeletePod(namespace, name string, graceSeconds *int64) error {
	pod, ok := m.Store.Pods.Get(namespace, name)
	if !ok {
		return notFound(name)
	}
	if store.FromCluster(pod) {
		return apierrors.NewConflict(v1.Resource("pods"), name, errors.New("it belongs to the cluster: delete it there, with kubectl"))
	}
	m.tell(types.NamespacedName{Namespace: namespace, Name: name}, func(w *worker) {
		if w.state != nil && w.state.Pod.UID == pod.UID {
			w.deletedByUser = true
			w.delete(graceSeconds)
		}
	})
	return nil
}

// published returns a pod as it is now. A later one of its name does not count: the caller may have no right to that.
func (m *Manager) published(pod *v1.Pod) (*v1.Pod, error) {
	current, ok := m.Store.Pods.Get(pod.Namespace, pod.Name)
	if !ok || current.UID != pod.UID {
		return nil, notFound(pod.Name)
	}
	return current, nil
}

func (m *Manager) lookUp(pod *v1.Pod, container string) (runtime.Run, v1.ContainerStatus, error) {
	pod, err := m.published(pod)
	if err != nil {
		return runtime.Run{}, v1.ContainerStatus{}, err
	}
	specs := kinds.ListContainers(&pod.Spec)
	for i, status := range kinds.AllStatuses(pod) {
		if status.Name == container {
			return runtime.Run{Pod: pod, Container: specs[i], Attempt: status.RestartCount}, status, nil
		}
	}
	return runtime.Run{}, v1.ContainerStatus{}, apierrors.NewBadRequest(fmt.Sprintf("container %q in pod %q has not been started", container, pod.Name))
}

func notFound(name string) error { return apierrors.NewNotFound(v1.Resource("pods"), name) }
