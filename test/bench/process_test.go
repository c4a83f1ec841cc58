//go:build privileged

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// process is the ID of a running process, whose costs it reads.
type process int

// cpuTime reads the clock of clock_getcpuclockid(3), since /proc counts in ticks that an idle agent falls between.
func (p process) cpuTime(t testing.TB) time.Duration {
	var used unix.Timespec
	must(t, unix.ClockGettime(int32(^p<<3|2), &used))
	return time.Duration(used.Nano())
}

// wakeUps counts how often its threads have gone to sleep.
func (p process) wakeUps(t testing.TB) (count float64) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p))
	must(t, err)
	for _, status := range threads {
		switches, _ := field(status, "voluntary_ctxt_switches") // A thread may just have ended.
		count += switches
	}
	return count
}

// mebibytes reads "Rss", "Pss" or "Anonymous".
func (p process) mebibytes(t testing.TB, kind string) float64 {
	kibibytes, err := field(fmt.Sprintf("/proc/%d/smaps_rollup", p), kind)
	must(t, err)
	return kibibytes / 1024
}

// withTraffic is the agent, and the process that it has for DNS and Ingress, if it is minilet.
func (s *subject) withTraffic() []process {
	all := []process{s.agent}
	for _, pid := range s.node.TrafficProcesses() {
		all = append(all, process(pid))
	}
	return all
}

// stackPrograms are all that is there to run pods, by the 15 letters that the kernel keeps of a name.
var stackPrograms = []string{
	"minilet", "minilet-logs", "minilet-traffic", "containerd", "containerd-shim", "conmon", "catatonit",
	"etcd", "kube-apiserver", "kube-scheduler", "kube-controller", "kubelet", "kube-proxy", "coredns",
}

// wholeStack leaves out the pods' own containers. No other subject runs meanwhile, so all that it finds is this one's.
func wholeStack(t testing.TB) []process { return processesNamed(t, stackPrograms...) }

func processesNamed(t testing.TB, programs ...string) (found []process) {
	entries, err := os.ReadDir("/proc")
	must(t, err)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		name, _ := os.ReadFile("/proc/" + entry.Name() + "/comm") // It may just have ended.
		if err == nil && slices.Contains(programs, strings.TrimSpace(string(name))) {
			found = append(found, process(pid))
		}
	}
	return found
}

// total adds up the MiB of "Pss" or "Anonymous".
func total(t testing.TB, processes []process, kind string) (sum float64) {
	for _, p := range processes {
		kibibytes, _ := field(fmt.Sprintf("/proc/%d/smaps_rollup", p), kind) // What has ended since takes no memory.
		sum += kibibytes / 1024
	}
	if sum == 0 {
		t.Fatalf("none of the processes %v has any %s", processes, kind)
	}
	return sum
}

func (s *subject) stackMiB() float64 { return total(s.t, wholeStack(s.t), "Pss") }

func field(file, name string) (value float64, err error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(content), "\n"+name+":")
	if _, err := fmt.Sscan(rest, &value); err != nil {
		return 0, fmt.Errorf("read %s in %s: %w", name, file, err)
	}
	return value, nil
}
