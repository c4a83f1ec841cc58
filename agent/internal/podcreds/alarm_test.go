package podcreds

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// testAlarm is that of a machine that can be suspended, during which synctest's clock stands still.
type testAlarm struct {
	boot      time.Time
	slept, at atomic.Int64
	rings     atomic.Int32
	timer     *time.Timer
	closed    chan struct{}
}

func newTestAlarm() *testAlarm {
	a := &testAlarm{boot: time.Now(), timer: time.NewTimer(0), closed: make(chan struct{})}
	a.timer.Stop()
	return a
}

func (a *testAlarm) now() time.Duration { return time.Since(a.boot) + time.Duration(a.slept.Load()) }
func (a *testAlarm) close()             { close(a.closed) }

func (a *testAlarm) set(at time.Duration) {
	a.at.Store(int64(at))
	if a.timer.Stop(); at != 0 {
		a.timer.Reset(at - a.now())
	}
}

func (a *testAlarm) wait() bool {
	select {
	case <-a.timer.C:
		a.rings.Add(1)
		return true
	case <-a.closed:
		return false
	}
}

func (a *testAlarm) suspend(d time.Duration) {
	a.slept.Add(int64(d))
	a.set(time.Duration(a.at.Load()))
}

func TestKernelsAlarmRingsByTheClockThatCountsASuspend(t *testing.T) {
	a, err := openBootAlarm()
	if err != nil {
		t.Fatal(err)
	}
	timer, err := a.timer.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	err = timer.Control(func(fd uintptr) {
		if info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", fd)); !strings.Contains(string(info), fmt.Sprintln("clockid:", unix.CLOCK_BOOTTIME)) {
			t.Errorf("the timer is %s (%v)", info, err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range []time.Duration{a.now() + 20*time.Millisecond, 1} {
		a.set(a.now() + time.Hour)
		if a.set(at); !a.wait() || a.now() < at {
			t.Errorf("set to %v, it returned at %v", at, a.now())
		}
	}
	a.set(0)
	time.AfterFunc(20*time.Millisecond, a.close)
	if a.wait() {
		t.Error("it rang though it was not set")
	}
}
