package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one mounted cgroup tree.
type hierarchy struct {
	mountpoint  string
	controllers string // as in /proc/self/cgroup: empty for v2
	own         string // the folder of this process's cgroup
}

// unified is true on a pure v2 host. The v2 tree of a hybrid host has no controllers to hand down.
func (h hierarchy) unified() bool { return h.mountpoint == cgroupRoot }

func hierarchies() ([]hierarchy, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var found []hierarchy
	for line := range strings.Lines(string(membership)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers, path := fields[1], fields[2]
		first, _, _ := strings.Cut(controllers, ",")
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			if controllers == "" {
				return m.FSType == "cgroup2"
			}
			return m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first)
		})
		if i >= 0 {
			m := mounts[i]
			found = append(found, hierarchy{m.Mountpoint, controllers, filepath.Join(m.Mountpoint, strings.TrimPrefix(path, m.Root))})
		}
	}
	return found, nil
}

// enterScope has systemd move this process into a cgroup whose subtree it will leave alone.
func enterScope() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	name, done := fmt.Sprintf("testhost-%d.scope", os.Getpid()), make(chan string, 1)
	properties := []systemd.Property{
		systemd.PropPids(uint32(os.Getpid())),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(^uint64(0))},
	}
	if _, err := conn.StartTransientUnitContext(ctx, name, "fail", properties, done); err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("start %s: %s", name, result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("start %s: %w", name, ctx.Err())
	}
}

// makeCgroups makes the host's cgroup in each hierarchy, below the caller's where it can. On v2 a
// cgroup with processes cannot hand down controllers, so there it is made below the delegated scope,
// which this process first leaves, or else below the root.
func makeCgroups(dir scratch, delegated bool) error {
	all, err := hierarchies()
	if err != nil {
		return err
	}
	paths := make([]string, len(all))
	for i, h := range all {
		parent := h.own
		switch {
		case h.unified() && delegated:
			err = vacate(parent, "supervisor")
		case h.unified():
			parent = cgroupRoot
			err = handDownControllers(parent)
		}
		if err != nil {
			return err
		}
		paths[i] = filepath.Join(parent, filepath.Base(string(dir)))
	}
	if err := dir.recordCgroups(paths); err != nil {
		return err
	}
	for i, path := range paths {
		if err := os.Mkdir(path, 0o755); err != nil {
			return err
		}
		if slices.Contains(strings.Split(all[i].controllers, ","), "cpuset") {
			if err := errors.Join(inherit(path, "cpuset.cpus"), inherit(path, "cpuset.mems")); err != nil {
				return err
			}
		}
	}
	return nil
}

func inherit(cgroup, file string) error {
	value, err := os.ReadFile(filepath.Join(cgroup, "..", file))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(cgroup, file), value, 0)
}

// vacate moves this process, the only one in a v2 cgroup, into a leaf, and hands down the controllers.
func vacate(cgroup, leaf string) error {
	leaf = filepath.Join(cgroup, leaf)
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := join(leaf); err != nil {
		return err
	}
	return handDownControllers(cgroup)
}

func handDownControllers(cgroup string) error {
	available, err := os.ReadFile(filepath.Join(cgroup, "cgroup.controllers"))
	if err != nil {
		return err
	}
	enable := "+" + strings.Join(strings.Fields(string(available)), " +")
	return os.WriteFile(filepath.Join(cgroup, "cgroup.subtree_control"), []byte(enable), 0)
}

func join(cgroup string) error {
	return os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte("0"), 0)
}

// enterCgroups makes the host's cgroups the root for the calling thread, which must go on to exec.
func enterCgroups(dir scratch) error {
	for _, path := range dir.cgroups() {
		if err := join(path); err != nil {
			return err
		}
	}
	return os.NewSyscallError("unshare the cgroup namespace", unix.Unshare(unix.CLONE_NEWCGROUP))
}

// mountCgroups mounts the hierarchies again, now rooted at the host's cgroups.
func mountCgroups(all []hierarchy) error {
	if len(all) == 1 && all[0].unified() {
		if err := mount("cgroup2", cgroupRoot, ""); err != nil {
			return err
		}
		return vacate(cgroupRoot, "init")
	}
	if err := mount("tmpfs", cgroupRoot, "mode=755"); err != nil {
		return err
	}
	for _, h := range all {
		kind := "cgroup"
		if h.controllers == "" {
			kind = "cgroup2"
		}
		if err := errors.Join(os.Mkdir(h.mountpoint, 0o755), mount(kind, h.mountpoint, h.controllers)); err != nil {
			return err
		}
		if names := strings.Split(h.controllers, ","); len(names) > 1 {
			for _, name := range names {
				if err := os.Symlink(filepath.Base(h.mountpoint), filepath.Join(cgroupRoot, name)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// removeCgroup removes a subtree whose processes have been killed. The last may take a moment to go.
func removeCgroup(path string) error {
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		if err := os.Remove(path); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}
