package cgroups

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"github.com/moby/sys/userns"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/hugepages"
)

// host is what this machine's kernel offers. It does not change while the agent runs.
type host struct {
	proc, mount   string   // /proc and /sys/fs/cgroup
	unified       bool     // cgroup v2 alone; a hybrid host counts as v1
	hierarchies   []string // every mount in which an OCI runtime may make a container's cgroup
	pageSizes     []int64  // of hugepages
	hugetlb       bool
	machineMemory int64
	minOOMScore   int
}

func inspectHost() (host, error) {
	h := host{proc: "/proc", mount: "/sys/fs/cgroup", unified: cgroups.Mode() == cgroups.Unified}
	controllers, err := h.findControllers()
	if err != nil {
		return host{}, fmt.Errorf("find the cgroup controllers: %w", err)
	}
	for _, needed := range []string{"cpu", "memory", "pids"} {
		if !slices.Contains(controllers, needed) {
			return host{}, fmt.Errorf("the %s cgroup controller is missing from %s: boot with cgroup_enable=%[1]s or, in a container, delegate it", needed, h.mount)
		}
	}
	h.hugetlb = slices.Contains(controllers, "hugetlb")
	pools, err := hugepages.Pools()
	if err != nil {
		return host{}, err
	}
	for _, pool := range pools {
		h.pageSizes = append(h.pageSizes, pool.PageSize)
	}
	memory, err := h.hostMemory()
	if err != nil {
		return host{}, err
	}
	h.machineMemory = memory.Limit
	h.minOOMScore, err = h.lowestOOMScore()
	return h, err
}

func (h *host) findControllers() ([]string, error) {
	if h.unified {
		h.hierarchies = []string{h.mount}
		names, err := os.ReadFile(filepath.Join(h.mount, "cgroup.controllers"))
		return strings.Fields(string(names)), err
	}
	entries, err := os.ReadDir(h.mount)
	var names []string
	for _, entry := range entries {
		dir := filepath.Join(h.mount, entry.Name())
		if !exists(dir, "cgroup.procs") {
			continue
		}
		names = append(names, entry.Name())
		if entry.IsDir() { // cpu and cpuacct are often links to one mount
			h.hierarchies = append(h.hierarchies, dir)
		}
	}
	return names, err
}

// lowestOOMScore returns the lowest oom_score_adj that an OCI runtime can set here. Asking for
// less would fail the container.
func (h *host) lowestOOMScore() (int, error) {
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return 0, fmt.Errorf("read the agent's capabilities: %w", err)
	}
	if capabilities[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0 && !userns.RunningInUserNS() {
		return -1000, nil
	}
	own, err := readNumber(h.proc, "self/oom_score_adj")
	return int(max(own, 0)), err
}

// dir returns the folder that holds a controller's files for the cgroup at path.
func (h *host) dir(controller, path string) string {
	if h.unified {
		return filepath.Join(h.mount, path)
	}
	return filepath.Join(h.mount, controller, path)
}

// limitsSwap reports whether the kernel accounts swap. Only a cgroup below the top can tell.
func (h *host) limitsSwap(path string) bool {
	dir := h.dir("memory", path)
	return exists(dir, "memory.swap.max") || exists(dir, "memory.memsw.limit_in_bytes")
}

// gone reports whether err means that a cgroup was removed, before its file was opened or after.
func gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV)
}
