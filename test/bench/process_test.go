//go:build privileged

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// stackMiB is the PSS of all that is there to run the pods, without their own containers.
// No other subject runs meanwhile, so every shim, log keeper and traffic process on the host is this one's.
func (s *subject) stackMiB() (sum float64) {
	for _, daemon := range []process{s.agent, s.containerd} {
		if daemon != 0 {
			sum += daemon.mebibytes(s.t, "Pss")
		}
	}
	all, err := filepath.Glob("/proc/[0-9]*")
	must(s.t, err)
	for _, dir := range all {
		name, _ := os.ReadFile(dir + "/comm") // What has ended since takes no memory.
		if slices.Contains([]string{"minilet-logs", "minilet-traffic", "containerd-shim", "conmon", "catatonit"}, strings.TrimSpace(string(name))) {
			kibibytes, _ := field(dir+"/smaps_rollup", "Pss")
			sum += kibibytes / 1024
		}
	}
	return sum
}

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
