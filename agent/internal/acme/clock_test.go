package acme

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestKernelKeepsTheAlarmByTheTimeOfDayAndReportsAJump(t *testing.T) {
	c, err := openWallClock()
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range []time.Time{c.now().Add(20 * time.Millisecond), c.now().Add(-day)} {
		c.wakeAt(c.now().Add(day))
		if c.wakeAt(at); !c.wait() || c.now().Before(at) {
			t.Errorf("set to %v, it returned at %v", at, c.now())
		}
	}
	c.wakeAt(time.Time{})
	timer, err := c.timer.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	err = timer.Control(func(fd uintptr) {
		info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", fd))
		for _, line := range []string{fmt.Sprintln("clockid:", unix.CLOCK_REALTIME), fmt.Sprintf("settime flags: 0%o\n", unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET)} {
			if !strings.Contains(string(info), line) {
				t.Errorf("the timer lacks %q: %s (%v)", line, info, err)
			}
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	c.close()
	if c.wait() {
		t.Error("it rang though it was closed")
	}
}
