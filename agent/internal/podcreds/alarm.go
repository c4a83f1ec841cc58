package podcreds

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm is a clock that rings. Its times are durations since the boot.
type alarm interface {
	now() time.Duration
	// set replaces the time at which it rings. One that has passed rings at once, and 0 never.
	set(at time.Duration)
	// wait returns true when it rings, and false once it is closed.
	wait() bool
	close()
}

// bootAlarm goes by CLOCK_BOOTTIME, as a token's life does. Go's timers stand still while the machine is suspended, and
// would leave pods with expired tokens after it. It does not wake a suspended machine.
type bootAlarm struct{ timer *os.File }

func openBootAlarm() (bootAlarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return bootAlarm{}, fmt.Errorf("making the timer for pods' tokens: %w", err)
	}
	return bootAlarm{os.NewFile(uintptr(fd), "timerfd")}, nil
}

func (bootAlarm) now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail
	return time.Duration(now.Nano())
}

func (a bootAlarm) set(at time.Duration) {
	if timer, err := a.timer.SyscallConn(); err == nil {
		_ = timer.Control(func(fd uintptr) { // fails only once it is closed
			_ = unix.TimerfdSettime(int(fd), unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(at.Nanoseconds())}, nil)
		})
	}
}

func (a bootAlarm) wait() bool {
	var count [8]byte
	_, err := a.timer.Read(count[:])
	return err == nil
}

func (a bootAlarm) close() { _ = a.timer.Close() }
