package acme

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// clock is the time of day, by which certificates expire, with an alarm.
type clock interface {
	now() time.Time
	// wakeAt replaces the alarm's time. One that has passed rings at once, and the zero time never.
	wakeAt(time.Time)
	// wait returns true when the alarm rings or the clock is set, and false once it is closed.
	wait() bool
	close()
}

// wallClock has the kernel keep the alarm. Go's timers stand still in a suspend and miss the jump when a machine without
// a battery learns the date, and polling for either would wake an idle node.
type wallClock struct{ timer *os.File }

func openWallClock() (wallClock, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return wallClock{}, fmt.Errorf("make the timer for certificates: %w", err)
	}
	return wallClock{os.NewFile(uintptr(fd), "timerfd")}, nil
}

// now has no monotonic reading, which comparisons would prefer.
func (wallClock) now() time.Time { return time.Now().UTC().Round(0) }

func (c wallClock) wakeAt(at time.Time) {
	var setting unix.ItimerSpec
	if !at.IsZero() {
		var err error
		if setting.Value, err = unix.TimeToTimespec(at); err != nil { // past 2038, on 32 bits
			setting.Value = unix.Timespec{Sec: 1<<31 - 1}
		}
	}
	if timer, err := c.timer.SyscallConn(); err == nil {
		_ = timer.Control(func(fd uintptr) { // fails only once it is closed
			const flags = unix.TFD_TIMER_ABSTIME | unix.TFD_TIMER_CANCEL_ON_SET
			if errors.Is(unix.TimerfdSettime(int(fd), flags, &setting, nil), unix.ECANCELED) {
				// The clock was set since the caller read it, and wait will not hear of that now.
				_ = unix.TimerfdSettime(int(fd), flags, &unix.ItimerSpec{Value: unix.Timespec{Nsec: 1}}, nil)
			}
		})
	}
}

func (c wallClock) wait() bool {
	var count [8]byte
	_, err := c.timer.Read(count[:])
	return err == nil || errors.Is(err, unix.ECANCELED)
}

func (c wallClock) close() { _ = c.timer.Close() }
