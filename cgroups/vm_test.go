//go:build vm

package cgroups

import (
	"context"
	"fmt"
	"log/slog"
	"math/bits"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/hugepages"
	"github.com/minilet/minilet/test/testhost"
)

const pageSizeVariable = "MAP_HUGEPAGES"

func TestMain(m *testing.M) {
	if pageSize, err := strconv.Atoi(os.Getenv(pageSizeVariable)); err == nil {
		mapUntilRefused(pageSize)
		return
	}
	os.Exit(m.Run())
}

// mapUntilRefused runs in a container. It maps and touches one page after another.
func mapUntilRefused(pageSize int) {
	flags := unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_HUGETLB | bits.TrailingZeros(uint(pageSize))<<unix.MAP_HUGE_SHIFT
	for pages := 0; ; pages++ {
		page, err := unix.Mmap(-1, 0, pageSize, unix.PROT_READ|unix.PROT_WRITE, flags)
		if err != nil {
			fmt.Printf("%d pages of %d, then %v\n", pages, pageSize, err)
			return
		}
		page[0] = 1
	}
}

func TestOneHugepageTooManyIsENOMEMAlsoAfterAReload(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		before, err := hugepages.Pools()
		must(t, err)
		must(t, tree.SetNode(t.Context(), hugepages.Capacity(before)))
		const twoPages, fourPages = "memory=256Mi hugepages-2Mi=4Mi", "memory=256Mi hugepages-2Mi=8Mi"
		pod := newPod("mapper", container("a", twoPages, twoPages), container("b", fourPages, fourPages))
		must(t, tree.EnsurePod(t.Context(), pod))
		k := create(t, tree, pod, &pod.Spec.Containers[0], fmt.Sprintf("%s=%d /test; %[1]s=%[3]d /test", pageSizeVariable, 2*mebibyte, gibibyte))
		reload(t, tree)
		for path, want := range map[string]int64{tree.podPath(pod): 12 * mebibyte, tree.containerPath(pod, k.id): 4 * mebibyte} {
			for _, file := range []string{"hugetlb.2MB", "hugetlb.2MB.rsvd"} {
				if got := number(t, tree, path, file+".limit_in_bytes", file+".max"); got != want {
					t.Errorf("%s has %s %d, want %d", path, file, got, want)
				}
			}
		}
		must(t, k.runc("start", k.id))
		k.awaitOutput(t, fmt.Sprintf("2 pages of %d, then %v", 2*mebibyte, unix.ENOMEM))
		k.awaitOutput(t, fmt.Sprintf("0 pages of %d", gibibyte))
		must(t, tree.RemovePod(t.Context(), pod.UID))
		eventually(t, "the pools are whole", func() bool {
			after, err := hugepages.Pools()
			return err == nil && slices.Equal(after, before)
		})
	})
}

func TestSystemdDriverOutlivesAReexec(t *testing.T) {
	testhost.Require(t)
	tree := open(t, Config{Root: testRoot, Driver: Systemd})
	t.Cleanup(func() { must(t, tree.Purge(context.Background())) })
	command(t, "systemctl", "daemon-reexec")
	command(t, "systemctl", "show", "--property=Version")
	pod := newPod("late", container("a", "cpu=255m memory=64Mi", "cpu=255m memory=64Mi"))
	must(t, tree.EnsurePod(t.Context(), pod))
	expect(t, tree, tree.podPath(pod), values{261, 26000, 64 * mebibyte})
}

// A cgroup that holds a process stands in for the top of a container's cgroup namespace.
func TestProcessesLeaveTheTopOnlyWhereV2DemandsIt(t *testing.T) {
	testhost.Require(t)
	outer := open(t, Config{Root: testRoot, Driver: Cgroupfs})
	t.Cleanup(func() { must(t, outer.Purge(context.Background())) })
	pod := newPod("nest", container("a", "", ""))
	must(t, outer.EnsurePod(t.Context(), pod))
	resident := exec.Command("sleep", "999")
	must(t, resident.Start())
	defer func() { _, _ = resident.Process.Kill(), resident.Wait() }()
	top := outer.dir("memory", outer.podPath(pod))
	must(t, writeFile(top, "cgroup.procs", strconv.Itoa(resident.Process.Pid)))

	inner := &Tree{host: outer.host, root: group{"inner"}, driver: Cgroupfs, log: slog.New(slog.DiscardHandler)}
	if inner.unified {
		inner.mount = top
	} else {
		inner.root = outer.podGroup(v1.PodQOSBestEffort, pod.UID).child("inner")
	}
	must(t, inner.makeLevels(t.Context()))
	must(t, inner.SetNode(t.Context(), list("cpu=1 memory=64Mi")))
	expect(t, inner, inner.levelPath(v1.PodQOSGuaranteed), values{1024, 0, 64 * mebibyte})
	if pids, err := readProcesses(top); err != nil || (len(pids) == 0) != inner.unified {
		t.Errorf("the top holds %v (%v)", pids, err)
	}
}
