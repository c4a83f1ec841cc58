//go:build privileged

package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// process reads what a running process costs.
type process struct {
	t   testing.TB
	pid int
}

func (p process) percentOfACore(window time.Duration) float64 {
	start, before := time.Now(), p.cpuTime()
	time.Sleep(window)
	return 100 * float64(p.cpuTime()-before) / float64(time.Since(start))
}

// cpuTime reads the clock of clock_getcpuclockid(3), since /proc counts in ticks that an idle agent falls between.
func (p process) cpuTime() time.Duration {
	var used unix.Timespec
	must(p.t, unix.ClockGettime(int32(^p.pid<<3|2), &used))
	return time.Duration(used.Nano())
}

func (p process) residentMiB() float64 {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.pid))
	must(p.t, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	must(p.t, err)
	return float64(resident*os.Getpagesize()) / (1 << 20)
}
