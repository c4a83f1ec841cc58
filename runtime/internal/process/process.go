// Package process finds, watches and stops the daemons that outlive the agent: the private containerd and the log keeper.
// It never signals a process that has merely taken over a PID.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// stopTimeout is how long a daemon gets to obey one signal.
const stopTimeout = 10 * time.Second

// A Daemon is a running containerd or log keeper, our child or not. It is held by a pidfd, which
// never comes to mean another process as a PID does.
type Daemon struct {
	PID    int
	Exited chan struct{} // closed when the process has ended
	pidfd  *os.File
}

// Find returns a daemon that matches, or nil. It asks the process table, as a PID file can be
// stale, or not yet written when the agent is killed.
func Find(matches func(pid int) bool) (*Daemon, error) {
	wanted := func(pid int) bool { return matches(pid) && isDaemon(pid) }
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !wanted(pid) {
			continue
		}
		daemon, err := Hold(pid)
		if errors.Is(err, unix.ESRCH) {
			continue
		}
		if err != nil || wanted(pid) { // The PID may have been reused until it was held.
			return daemon, err
		}
		daemon.Release()
	}
	return nil, err
}

// CommandLine has a NUL after each argument. It is empty for a process that has ended.
func CommandLine(pid int) string {
	command, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline")
	return string(command)
}

// isDaemon rules out look-alikes: another user's process, one in a container, and a child before its exec.
func isDaemon(pid int) bool {
	dir := "/proc/" + strconv.Itoa(pid)
	var owner unix.Stat_t
	session, _ := unix.Getsid(pid)
	theirs, _ := os.Readlink(dir + "/ns/pid")
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return session == pid && theirs == ours && unix.Stat(dir, &owner) == nil && int(owner.Uid) == os.Geteuid()
}

// Hold watches a process until Release.
func Hold(pid int) (*Daemon, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("watch process %d (this needs Linux 5.3): %w", pid, err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	daemon := &Daemon{PID: pid, pidfd: os.NewFile(uintptr(fd), "pidfd"), Exited: make(chan struct{})}
	raw, err := daemon.pidfd.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, daemon.pidfd.Close())
	}
	go func() {
		if raw.Read(hasExited) == nil {
			close(daemon.Exited)
		}
	}()
	return daemon, nil
}

func hasExited(pidfd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// Release stops watching the process, and leaves it running.
func (d *Daemon) Release() {
	_ = d.pidfd.Close()
}

// Stop sends one signal after the other, until the process has ended.
func (d *Daemon) Stop(ctx context.Context, signals ...unix.Signal) error {
	for _, signal := range signals {
		if err := unix.PidfdSendSignal(int(d.pidfd.Fd()), signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("signal process %d: %w", d.PID, err)
		}
		select {
		case <-d.Exited:
			return nil
		case <-ctx.Done():
		case <-time.After(stopTimeout):
		}
	}
	return errors.Join(fmt.Errorf("process %d has been killed, but is not gone yet", d.PID), ctx.Err())
}
