//go:build privileged || vm

package cgroups

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/test/testhost"
)

func (t *Tree) levelPath(class v1.PodQOSClass) string { return t.driver.path(t.qosGroup(class)) }

func TestKernelHoldsTheKubeletsValuesAlsoAfterAReload(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		must(t, tree.SetNode(t.Context(), list("cpu=1800m memory=1Gi pid=5000")))
		tasks := map[types.UID][]*task{}
		for _, ref := range references {
			must(t, tree.EnsurePod(t.Context(), ref.pod))
			for _, c := range allContainers(ref.pod) {
				tasks[ref.pod.UID] = append(tasks[ref.pod.UID], create(t, tree, ref.pod, &c, "true"))
			}
		}
		expectAll := func() {
			root := tree.levelPath(v1.PodQOSGuaranteed)
			expect(t, tree, root, values{1843, 0, gibibyte})
			if got := number(t, tree, root, "pids.max", "pids.max"); got != 5000 {
				t.Errorf("the root's pids.max is %d", got)
			}
			expect(t, tree, tree.levelPath(v1.PodQOSBurstable), values{779, 0, 0})
			expect(t, tree, tree.levelPath(v1.PodQOSBestEffort), values{2, 0, 0})
			for _, ref := range references {
				expect(t, tree, tree.podPath(ref.pod), ref.want)
				for i, c := range allContainers(ref.pod) {
					expectContainer(t, tree, ref.pod, &c, tasks[ref.pod.UID][i], ref.containers[i])
				}
			}
		}
		expectAll()
		reload(t, tree)
		expectAll()
	})
}

func expectContainer(t *testing.T, tree *Tree, pod *v1.Pod, c *v1.Container, k *task, want values) {
	t.Helper()
	path := tree.containerPath(pod, k.id)
	expect(t, tree, path, want)
	if got := number(t, tree, path, "pids.max", "pids.max"); got != 0 {
		t.Errorf("%s has pids.max %d, want no limit", path, got)
	}
	score, err := readNumber("/proc", strconv.Itoa(k.pid)+"/oom_score_adj")
	must(t, err)
	if want := max(oomScore(pod, c, tree.machineMemory), tree.minOOMScore); int(score) != want {
		t.Errorf("%s has oom_score_adj %d, want %d", path, score, want)
	}
	if tree.unified {
		for file, want := range map[string]int64{"memory.oom.group": 1, "memory.swap.max": 0} {
			if got, err := readNumber(tree.dir("memory", path), file); err != nil || got != want {
				t.Errorf("%s has %s %d (%v), want %d", path, file, got, err, want)
			}
		}
	} else if tree.swap {
		got, limit := number(t, tree, path, "memory.memsw.limit_in_bytes", ""), number(t, tree, path, "memory.limit_in_bytes", "")
		if got != limit {
			t.Errorf("%s may use %d of memory and swap, but %d of memory", path, got, limit)
		}
	}
}

func TestALaterAgentTakesOverWithoutDisturbingTheTree(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		must(t, tree.SetNode(t.Context(), list("cpu=2 memory=1Gi")))
		pods := []*v1.Pod{
			newPod("a-1", container("a", "cpu=500m", "")),
			newPod("b_2", container("a", "cpu=250m", "")),
			newPod("c.3", container("a", "cpu=1 memory=64Mi", "cpu=1 memory=64Mi")),
			newPod("d", container("a", "", "")),
		}
		var starts sync.WaitGroup
		for _, pod := range pods {
			starts.Go(func() {
				if err := tree.EnsurePod(t.Context(), pod); err != nil {
					t.Error(err)
				}
			})
		}
		starts.Wait()

		later := open(t, Config{Root: testRoot, Driver: tree.driver, PodMaxPids: 100})
		expectPods(t, later, "a-1", "b_2", "c.3", "d")
		expect(t, later, later.levelPath(v1.PodQOSGuaranteed), values{2048, 0, gibibyte})
		expect(t, later, later.levelPath(v1.PodQOSBurstable), values{768, 0, 0})

		must(t, later.EnsurePod(t.Context(), pods[0]))
		if got := number(t, later, later.podPath(pods[0]), "pids.max", "pids.max"); got != 100 {
			t.Errorf("an adopted pod has pids.max %d, want 100", got)
		}
		for _, uid := range []types.UID{"b_2", "b_2", "c.3", "unknown", "../burstable"} {
			must(t, later.RemovePod(t.Context(), uid))
		}
		expectPods(t, later, "a-1", "d")
		expect(t, later, later.levelPath(v1.PodQOSBurstable), values{512, 0, 0})
	})
}

// Listing the neighbours, or adding them up, would allocate for each. Unlike a time, that count is steady.
func TestAPodCostsTheSameHoweverManyThereAre(t *testing.T) {
	testhost.Require(t)
	tree := open(t, Config{Root: testRoot, Driver: Cgroupfs})
	t.Cleanup(func() { must(t, tree.Purge(context.Background())) })
	const few, many = 10, 200
	allocations, another := map[int]float64{}, smallPod(0)
	for n := 1; n <= many; n++ {
		must(t, tree.EnsurePod(t.Context(), smallPod(n)))
		if n == few || n == many {
			allocations[n] = testing.AllocsPerRun(10, func() {
				must(t, tree.EnsurePod(t.Context(), another))
				must(t, tree.RemovePod(t.Context(), another.UID))
			})
		}
	}
	t.Logf("allocations for a pod's start and removal, by the number of its neighbours: %v", allocations)
	if allocations[many]-allocations[few] > (many-few)/4 {
		t.Error("the cost grows with the neighbours")
	}
}

func smallPod(n int) *v1.Pod {
	return newPod(strconv.Itoa(n), container("a", "cpu=10m memory=8Mi", "cpu=100m memory=64Mi"))
}

func expectPods(t *testing.T, tree *Tree, want ...types.UID) {
	t.Helper()
	if got, err := tree.Pods(); err != nil || !slices.Equal(got, want) {
		t.Errorf("Pods() = %v, %v; want %v", got, err, want)
	}
}

func TestRemovingAPodKillsWhatIsLeftEvenIfFrozen(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		pod := newPod("stubborn", container("a", "", ""))
		k := start(t, tree, pod, `trap "" TERM; /busybox sleep 999 & echo up; wait`)
		k.awaitOutput(t, "up")
		must(t, k.runc("pause", k.id))
		must(t, tree.RemovePod(t.Context(), pod.UID))
		eventually(t, "the container is dead", k.dead)
		expectPods(t, tree)
		if _, err := tree.PodUsage(pod); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("reading a removed pod gave %v", err)
		}
	})
}

func TestPurgeSparesProcessesThatBelongToNoPod(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		stranger := exec.Command("sleep", "999")
		must(t, stranger.Start())
		defer func() { _, _ = stranger.Process.Kill(), stranger.Wait() }()
		dir := tree.dir("memory", tree.levelPath(v1.PodQOSGuaranteed)+"/other")
		must(t, os.Mkdir(dir, 0o755))
		must(t, writeFile(dir, "cgroup.procs", strconv.Itoa(stranger.Process.Pid)))
		must(t, tree.EnsurePod(t.Context(), newPod("ours", container("a", "", ""))))

		must(t, tree.Purge(t.Context()))
		expectPods(t, tree)
		if pids, err := readProcesses(dir); err != nil || len(pids) != 1 {
			t.Errorf("the other cgroup holds %v (%v), want its one process", pids, err)
		}
	})
}

func TestAnOOMKillIsToldFromAnExit(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		for _, test := range []struct {
			uid, script string
			want        bool
		}{
			{"greedy", "exec /busybox dd if=/dev/zero of=/dev/null bs=64M count=1", true},
			{"modest", "exit 1", false},
		} {
			pod := newPod(test.uid, container("a", "memory=24Mi", "memory=24Mi"))
			baseline := tree.OOMKills(pod)
			k := start(t, tree, pod, test.script)
			eventually(t, "the container is dead", k.dead)
			if tree.driver == Systemd {
				eventually(t, "systemd has removed the scope", func() bool {
					return !exists(tree.dir("memory", tree.containerPath(pod, k.id)), "cgroup.procs")
				})
			}
			if got := tree.OOMKilled(pod, k.id, baseline); got != test.want {
				t.Errorf("%s: OOMKilled = %t", test.uid, got)
			}
			if tree.OOMKilled(pod, "neighbour", baseline) {
				t.Errorf("%s: its neighbour is blamed as well", test.uid)
			}
		}
	})
}

func TestUsageCountsSharedMemoryAsUsedAtEveryLevel(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		pod := newPod("user", container("a", "memory=64Mi", "memory=64Mi"))
		k := start(t, tree, pod, "/busybox dd if=/dev/zero of=/dev/ballast bs=1M count=16; echo up; exec /busybox sleep 999")
		k.awaitOutput(t, "up")
		for level, read := range map[string]func() (Usage, error){
			"container": func() (Usage, error) { return tree.ContainerUsage(pod, k.id) },
			"pod":       func() (Usage, error) { return tree.PodUsage(pod) },
			"root":      tree.RootUsage,
			"host":      tree.HostUsage,
		} {
			usage, err := read()
			must(t, err)
			memory := usage.Memory
			if usage.CPU <= 0 || usage.Pids < 1 || usage.PidLimit <= usage.Pids ||
				memory.WorkingSet < 16*mebibyte || memory.Available() > memory.Limit-16*mebibyte || memory.Available() == 0 {
				t.Errorf("%s: %+v", level, usage)
			}
			if limited := level == "container" || level == "pod"; limited != (memory.Limit == 64*mebibyte) {
				t.Errorf("%s has a limit of %d", level, memory.Limit)
			}
		}
	})
}

func TestTheMemoryWatchFollowsANewLimit(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		must(t, tree.SetNode(t.Context(), list("memory=1Gi")))
		var limitAtHint atomic.Int64
		var watching sync.WaitGroup
		defer watching.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		watching.Go(func() {
			err := tree.WatchRootMemory(ctx, 10*mebibyte, func() {
				memory, _ := tree.RootMemory()
				limitAtHint.Store(memory.Limit)
			})
			if err != nil {
				t.Error(err)
			}
		})
		eventually(t, "the watch begins with a hint", func() bool { return limitAtHint.Load() == gibibyte })
		must(t, tree.SetNode(t.Context(), list("memory=64Mi")))
		eventually(t, "the new limit brings a hint", func() bool { return limitAtHint.Load() == 64*mebibyte })
	})
}

func TestBusyPodsShareACPUAsTheyRequestedAndAQuotaThrottles(t *testing.T) {
	forEachDriver(t, func(t *testing.T, tree *Tree) {
		spin := fmt.Sprintf(`exec /busybox taskset -c %d /busybox sh -c 'echo up; while :; do :; done'`, firstCPU(t))
		small, large := newPod("small", container("a", "cpu=200m", "")), newPod("large", container("a", "cpu=400m", ""))
		capped := newPod("capped", container("a", "cpu=100m", "cpu=100m"))
		start(t, tree, small, spin).awaitOutput(t, "up")
		start(t, tree, large, spin).awaitOutput(t, "up")
		used := func(pod *v1.Pod) time.Duration {
			usage, err := tree.PodUsage(pod)
			must(t, err)
			return usage.CPU
		}
		smallBefore, largeBefore := used(small), used(large)
		eventually(t, "the large pod has run for a second", func() bool { return used(large)-largeBefore > time.Second })
		if ratio := float64(used(large)-largeBefore) / float64(used(small)-smallBefore); ratio < 1.6 || ratio > 2.5 {
			t.Errorf("the pod with twice the request got %.2f times the CPU", ratio)
		}
		must(t, tree.RemovePod(t.Context(), small.UID))
		must(t, tree.RemovePod(t.Context(), large.UID))

		start(t, tree, capped, spin).awaitOutput(t, "up")
		since, before := time.Now(), used(capped)
		eventually(t, "the capped pod has run for ten periods", func() bool { return used(capped)-before > 100*time.Millisecond })
		if share := float64(used(capped)-before) / float64(time.Since(since)); share > 0.15 {
			t.Errorf("a pod limited to 100m used %.2f of a CPU", share)
		}
	})
}

func firstCPU(t *testing.T) (cpu int) {
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}

// BenchmarkTree measures a pod's start and the readings that eviction takes, beside 110 other pods.
func BenchmarkTree(b *testing.B) {
	testhost.Require(b)
	tree, err := Open(b.Context(), Config{Root: testRoot})
	must(b, err)
	b.Cleanup(func() { must(b, errors.Join(tree.Purge(context.Background()), tree.Close())) })
	for n := range 110 {
		must(b, tree.EnsurePod(b.Context(), smallPod(n)))
	}
	b.Run("EnsurePod", func(b *testing.B) {
		for another := smallPod(110); b.Loop(); {
			must(b, tree.EnsurePod(b.Context(), another))
			b.StopTimer()
			must(b, tree.RemovePod(b.Context(), another.UID))
			b.StartTimer()
		}
	})
	for name, read := range map[string]func() (Memory, error){"HostMemory": tree.HostMemory, "RootMemory": tree.RootMemory} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := read()
				must(b, err)
			}
		})
	}
}
