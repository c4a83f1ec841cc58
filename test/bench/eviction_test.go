//go:build privileged

package bench

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cgroups"
	"github.com/minilet/minilet/test/internal/node"
)

const (
	podsMiB  = 340
	headroom = 100 << 20 // the hard threshold of every test node
	// runUp is how long a pod grows before it meets the threshold: long enough for the agent to have to notice by itself.
	runUp = 300 * time.Millisecond
)

func BenchmarkEviction(b *testing.B) {
	s := newSuite(b)
	newArena(b).run(s, []int{20, 200, 500}, s.evictions)
}

// This keeps the benchmark working between its runs. It judges no figure.
func TestEvictionYieldsReadings(t *testing.T) {
	s := &suite{t: t, results: &Results{}}
	newArena(t).run(s, []int{200}, 1)
	if len(s.results.Readings) != 4 {
		t.Errorf("want a reading each of a cold node, a warm one, the kernel's kills and the neighbour:\n%s", s.results.Text())
	}
}

// arena is a small node on which one pod after another outgrows the memory.
type arena struct {
	t                 testing.TB
	node              *node.Node
	cgroups           *cgroups.Tree
	neighbour, reader *node.Pod
	serial            int
	kernelKills       int
	holesMiB          int64 // read so far
}

func newArena(t testing.TB) *arena {
	n := node.Start(t, node.PodMemory(podsMiB), node.Flags("--eviction-pressure-transition-period=0s"))
	a := &arena{
		t: t, node: n,
		neighbour: n.ApplyPod("neighbour", `containers: [{name: main, args: [grow=16, mark=laden, wait], resources: {limits: {cpu: 200m, memory: 48Mi}}}]`),
		reader:    n.ApplyPod("reader", `containers: [{name: main, args: [wait], resources: {requests: {memory: 16Mi}}}]`),
	}
	a.neighbour.AwaitMarks("main laden") // Or the first grower would be given room that is about to go.
	a.neighbour.Await(node.Ready)
	a.reader.Await(node.Ready)
	var err error
	a.cgroups, err = cgroups.Open(t.Context(), cgroups.Config{Root: "minilet"})
	must(t, err)
	t.Cleanup(func() { must(t, a.cgroups.Close()) })
	return a
}

// run takes rates in MiB a second.
func (a *arena) run(s *suite, rates []int, runs int) {
	before := a.neighbour.Get()
	for _, state := range []string{"cold", "full of cache"} {
		for _, rate := range rates {
			delay := measure{fmt.Sprintf("Threshold to kill at %d MiB/s, %s", rate, state), "ms", []Target{{Limit: 50}}}
			for range runs {
				s.record(delay, "minilet", milliseconds(a.outgrow(rate, state != "cold")))
			}
		}
	}
	after := a.neighbour.Get()
	disturbances := float64(node.Status(after, "main").RestartCount)
	if after.UID != before.UID || !node.Ready.Holds(after) {
		disturbances++
	}
	a.kernelKills += int(node.Status(a.reader.Get(), "main").RestartCount)
	never := []Target{{Limit: 0}}
	s.record(measure{fmt.Sprintf("Kills by the kernel in %d runs", a.serial), "times", never}, "minilet", float64(a.kernelKills))
	s.record(measure{"Guaranteed neighbour disturbed", "times", never}, "minilet", disturbances)
}

func (a *arena) outgrow(rate int, cached bool) time.Duration {
	const ownMiB = 6 // what the pod takes by merely running, and a margin
	a.serial++
	ballast := max(int((a.memory().Available()-headroom)>>20)-ownMiB-int(float64(rate)*runUp.Seconds()), 1)
	pod := a.node.ApplyPod(fmt.Sprint("grower-", a.serial), fmt.Sprintf(`
		restartPolicy: Never
		containers: [{name: main, args: [grow=%d, mark=laden, await=go, "grow=%d,%d"]}]`, ballast, 2*podsMiB, rate))
	pod.AwaitMarks("main laden")
	if cached {
		a.fillCache()
	}
	pid := pod.PID("main")
	pod.Switch("go", true)
	took := a.timeKill(pid)

	ended := pod.Await(node.Failed)
	if exit := node.LastExit(ended, "main"); ended.Status.Reason != "Evicted" || exit != nil && exit.Reason == "OOMKilled" {
		a.kernelKills++
	}
	pod.Remove()
	pod.AwaitGone()
	node.Await(a.node, "/api/v1/nodes", "the pressure to clear", func(nodes []*v1.Node) bool { return len(nodes) == 1 && len(nodes[0].Spec.Taints) == 0 })
	return took
}

// fillCache reads holes, which takes no disk. It may need several goes, since at the limit the kernel can drop far more
// than it has to.
func (a *arena) fillCache() {
	a.node.Eventually(func() error {
		memory := a.memory()
		free := (memory.Limit - memory.Usage) >> 20
		if free < 16 {
			return nil
		}
		a.reader.Exec("main", fmt.Sprintf("truncate -s %dM /holes && dd if=/holes of=/dev/null bs=1M skip=%d", a.holesMiB+free-8, a.holesMiB))
		a.holesMiB += free - 8
		return fmt.Errorf("the node is not full of page cache: %+v", memory)
	})
}

// timeKill errs on the long side: it counts from the last look that found the threshold unmet to the first that finds the signal.
func (a *arena) timeKill(pid int) time.Duration {
	unmetAt, met := time.Now(), false
	for deadline := unmetAt.Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		now := time.Now()
		met = met || a.memory().Available() < headroom
		if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); err != nil || sigkillPending.Match(status) {
			return time.Since(unmetAt)
		}
		if !met {
			unmetAt = now
		}
	}
	a.t.Fatalf("process %d has not been killed", pid)
	return 0
}

// sigkillPending matches a mask that has the ninth bit.
var sigkillPending = regexp.MustCompile(`(?m)^(ShdPnd|SigPnd):\s+\w*[13579bdf]\w\w$`)

func (a *arena) memory() cgroups.Memory {
	memory, err := a.cgroups.RootMemory()
	must(a.t, err)
	return memory
}
