package cgroups

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// removeTimeout bounds the wait for killed processes. One that is stuck in the kernel never goes.
const removeTimeout = 30 * time.Second

// KillPod sends SIGKILL to every process of a pod, with no help from a container runtime. The pod's cgroup is then fit
// only for RemovePod.
func (t *Tree) KillPod(pod *v1.Pod) error {
	if err := checkUID(pod.UID); err != nil {
		return err
	}
	path := t.podPath(pod)
	if err := t.kill(t.dir("pids", ""), path); err != nil {
		return fmt.Errorf("empty cgroup %s: %w", path, err)
	}
	return nil
}

// remove kills everything in g and below it, and removes it from every hierarchy. The library's
// Delete would miss the v2 hierarchy of a hybrid host, and knows no context.
func (t *Tree) remove(ctx context.Context, g group) error {
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	path := t.driver.path(g)
	if t.driver == Systemd && exists(t.dir("pids", path), "cgroup.procs") {
		// Left to itself, systemd would ask politely and wait for 90 s.
		if err := t.kill(t.dir("pids", ""), path); err != nil {
			return fmt.Errorf("empty cgroup %s: %w", path, err)
		}
		if err := t.slices.Stop(ctx, g.slice()); err != nil {
			return err
		}
	}
	for _, hierarchy := range t.hierarchies {
		if err := t.removeFrom(ctx, hierarchy, path); err != nil {
			return fmt.Errorf("remove cgroup %s: %w", path, err)
		}
	}
	return nil
}

func (h *host) removeFrom(ctx context.Context, hierarchy, path string) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		busy := removeFolders(hierarchy + path)
		if !errors.Is(busy, unix.EBUSY) {
			return busy
		}
		if err := h.kill(hierarchy, path); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: its processes have not died of SIGKILL: %w", busy, ctx.Err())
		case <-time.After(pause):
		}
	}
}

func removeFolders(dir string) error {
	if err := unix.Rmdir(dir); err == nil || gone(err) {
		return nil
	}
	children, err := subfolders(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := removeFolders(filepath.Join(dir, child)); err != nil {
			return err
		}
	}
	if err := unix.Rmdir(dir); err != nil && !gone(err) {
		return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
	}
	return nil
}

// kill sends SIGKILL to every process in the cgroup at path and below.
func (h *host) kill(hierarchy, path string) error {
	if writeFile(hierarchy+path, "cgroup.kill", "1") == nil { // v2, from Linux 5.14
		return nil
	}
	// With no room for new processes, forking cannot outrun the signals. The file may be gone already.
	_ = writeFile(h.dir("pids", path), "pids.max", "0")
	pids, err := processesUnder(hierarchy + path)
	if err != nil {
		return err
	}
	for _, pid := range pids {
		if err := unix.Kill(pid, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("kill process %d: %w", pid, err)
		}
	}
	if h.unified {
		return nil
	}
	// On v1 a frozen process does not die, and runc leaves one if it is interrupted while signalling.
	return walk(h.dir("freezer", path), func(dir string) error {
		if err := writeFile(dir, "freezer.state", "THAWED"); !gone(err) {
			return err
		}
		return nil
	})
}

func processesUnder(dir string) ([]int, error) {
	var all []int
	err := walk(dir, func(dir string) error {
		pids, err := readProcesses(dir)
		all = append(all, pids...)
		return err
	})
	return all, err
}

// walk visits the cgroup in dir and all below it, any of which may vanish meanwhile.
func walk(dir string, visit func(dir string) error) error {
	if err := visit(dir); err != nil {
		return err
	}
	children, err := subfolders(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := walk(filepath.Join(dir, child), visit); err != nil {
			return err
		}
	}
	return nil
}
