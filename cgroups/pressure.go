package cgroups

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// eventPause bounds what a node that is full of page cache, and so always at its limit, pays for events.
const eventPause = 250 * time.Millisecond

// WatchRootMemory calls hint, until ctx ends, when the kernel has a sign that all pods together are short of memory: on
// v1 when their usage passes within margin of their limit, on v2 when it reaches the limit. Page cache can hide a
// shortage from both and feign one, so a hint is a reason to sample and no substitute for it. It also hints as it begins,
// and when SetNode has set the limit anew. A tree has one such watch at a time.
func (t *Tree) WatchRootMemory(ctx context.Context, margin int64, hint func()) (err error) {
	for ctx.Err() == nil && err == nil {
		underThisLimit, cancel := context.WithCancel(ctx)
		t.renewWatch.Store(&cancel)
		err = t.relayMemoryEvents(underThisLimit, margin, hint)
		cancel()
	}
	return err
}

func (t *Tree) relayMemoryEvents(ctx context.Context, margin int64, hint func()) error {
	path := t.driver.path(t.root)
	events, err := t.memoryEvents(path, margin)
	if err != nil {
		return fmt.Errorf("subscribe to the memory events of cgroup %s: %w", path, err)
	}
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	hint()
	for buffer := make([]byte, 256); ; {
		if _, err := events.Read(buffer); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the memory events of cgroup %s: %w", path, err)
		}
		hint()
		select {
		case <-ctx.Done():
		case <-time.After(eventPause):
		}
	}
}

func (h *host) memoryEvents(path string, margin int64) (*os.File, error) {
	if h.unified {
		return watchChanges(filepath.Join(h.dir("memory", path), "memory.events.local"))
	}
	memory, err := h.memory(path)
	if err != nil {
		return nil, err
	}
	return watchUsage(h.dir("memory", path), max(memory.Limit-margin, 0))
}

func watchChanges(file string) (*os.File, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if _, err := unix.InotifyAddWatch(fd, file, unix.IN_MODIFY); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), file), nil
}

func watchUsage(dir string, threshold int64) (*os.File, error) {
	usage, err := os.Open(filepath.Join(dir, memoryV1.usage))
	if err != nil {
		return nil, err
	}
	defer usage.Close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	if err := writeFile(dir, "cgroup.event_control", fmt.Sprintf("%d %d %d", fd, usage.Fd(), threshold)); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), usage.Name()), nil
}

// RefreshRootMemory brings RootMemory up to date as soon as any pod's memory changes again. It returns the containers'
// RSS, which is up to date now.
//
// The kernel sums up memory.stat only for a cgroup that it has marked as changed, and stops marking at the first level
// that has the mark already. A race can leave it on a container and not above, and the sums then stand still for up to
// 2 s, with page cache that has long been given up or without what is new. Reading the container's own file ends that.
func (t *Tree) RefreshRootMemory() (rss int64, err error) {
	leaves := map[string]int64{}
	err = walk(t.dir("memory", t.driver.path(t.root)), func(dir string) error {
		stat, err := readTable(dir, "memory.stat")
		if gone(err) {
			return nil
		}
		delete(leaves, filepath.Dir(dir))
		leaves[dir] = stat.get(t.memoryNames().anon)
		return err
	})
	for _, anonymous := range leaves {
		rss += anonymous
	}
	return rss, err
}

// HostMemoryStall is the time so far in which all work on the host stood waiting for memory. It needs a kernel with PSI.
func (t *Tree) HostMemoryStall() (time.Duration, error) {
	text, err := readFile(t.proc, "pressure/memory")
	if err != nil {
		return 0, fmt.Errorf("read the memory stall time (is the kernel booted with psi=1?): %w", err)
	}
	_, full, _ := bytes.Cut(text, []byte("full "))
	_, total, _ := bytes.Cut(full, []byte("total="))
	microseconds, err := strconv.ParseInt(string(bytes.TrimSpace(total)), 10, 64)
	return time.Duration(microseconds) * time.Microsecond, err
}
