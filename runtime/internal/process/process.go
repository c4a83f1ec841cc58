// Package process finds, watches and stops the daemons that outlive the agent: the private containerd, the log keeper
// and the traffic process. It never signals a process that has merely taken over a PID.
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

// A Daemon is a running process, our child or not. It is held by a pidfd, which
// never comes to mean another process as a PID does.
type Daemon struct {
	PID    int
	Exited chan struct{} // closed when the process has ended
	pidfd  *os.File
}

// Find returns a daemon that matches, or nil. It asks the process table, as a PID file can be
// stale, or not yet written when the agent is killed.
func Find(matches func(pid int) bool) (*Daemon, error) { return FindOf(os.Geteuid(), matches) }

// FindOf is Find for a daemon that runs as another user.
func FindOf(user int, matches func(pid int) bool) (*Daemon, error) {
	wanted := func(pid int) bool { return matches(pid) && isDaemon(pid, user) }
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
func isDaemon(pid, user int) bool {
	dir := "/proc/" + strconv.Itoa(pid)
	var owner unix.Stat_t
	session, _ := unix.Getsid(pid)
	theirs, _ := os.Readlink(dir + "/ns/pid")
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return session == pid && theirs == ours && unix.Stat(dir, &owner) == nil && int(owner.Uid) == user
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

// Signal does nothing to a process that has ended.
func (d *Daemon) Signal(signal unix.Signal) error {
	raw, err := d.pidfd.SyscallConn()
	if err == nil {
		var sendErr error
		err = raw.Control(func(pidfd uintptr) { sendErr = unix.PidfdSendSignal(int(pidfd), signal, nil, 0) })
		err = errors.Join(err, sendErr)
	}
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("signal process %d: %w", d.PID, err)
	}
	return nil
}

// Stop sends one signal after the other, until the process has ended.
func (d *Daemon) Stop(ctx context.Context, signals ...unix.Signal) error {
	for _, signal := range signals {
		if err := d.Signal(signal); err != nil {
			return err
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
