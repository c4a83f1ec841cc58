package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A daemonProcess is a running containerd, our child or not. It is held by a pidfd, which never comes
// to mean another process as a PID does.
type daemonProcess struct {
	pid    int
	pidfd  *os.File
	exited chan struct{}
}

func daemonArguments(configPath string) []string {
	return []string{"--log-level", "warn", "--config", configPath}
}

func startDaemon(configPath string, output daemonOutput) (*daemonProcess, error) {
	file, err := os.OpenFile(string(output), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	cmd := exec.Command("containerd", daemonArguments(configPath)...) // It is to outlive every context.
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", file, file
	cmd.Env = slices.DeleteFunc(os.Environ(), belongsToService)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Out of reach of the terminal's Ctrl-C.
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%w; install containerd 1.6 or later", err)
	}
	daemon, err := holdProcess(cmd.Process.Pid) // Before the wait, which frees the PID.
	if err != nil {
		_ = cmd.Process.Kill()
	}
	go cmd.Wait() //nolint:errcheck // This only reaps it. Its output tells why it ended.
	return daemon, err
}

// belongsToService is true of the variables by which containerd would speak to systemd as the agent.
func belongsToService(variable string) bool {
	return slices.ContainsFunc([]string{"NOTIFY_SOCKET=", "WATCHDOG_", "JOURNAL_STREAM=", "INVOCATION_ID=", "LISTEN_"},
		func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// findDaemon returns nil if no containerd runs with the config. It asks the process table, as a PID file
// can be stale, or not yet written when the agent is killed.
func findDaemon(configPath string) (*daemonProcess, error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !isDaemon(pid, configPath) {
			continue
		}
		daemon, err := holdProcess(pid)
		if errors.Is(err, unix.ESRCH) {
			continue
		}
		if err != nil || isDaemon(pid, configPath) { // The PID may have been reused until it was held.
			return daemon, err
		}
		daemon.release()
	}
	return nil, err
}

// isDaemon rules out look-alikes: another user's process, one in a container, and a child before its exec.
func isDaemon(pid int, configPath string) bool {
	dir := "/proc/" + strconv.Itoa(pid)
	command, _ := os.ReadFile(dir + "/cmdline")
	if !strings.HasSuffix(string(command), "\x00"+strings.Join(daemonArguments(configPath), "\x00")+"\x00") {
		return false
	}
	var owner unix.Stat_t
	session, _ := unix.Getsid(pid)
	theirs, _ := os.Readlink(dir + "/ns/pid")
	ours, _ := os.Readlink("/proc/self/ns/pid")
	return session == pid && theirs == ours && unix.Stat(dir, &owner) == nil && int(owner.Uid) == os.Geteuid()
}

func holdProcess(pid int) (*daemonProcess, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("watch process %d (this needs Linux 5.3): %w", pid, err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	daemon := &daemonProcess{pid: pid, pidfd: os.NewFile(uintptr(fd), "pidfd"), exited: make(chan struct{})}
	raw, err := daemon.pidfd.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, daemon.pidfd.Close())
	}
	go func() {
		if raw.Read(hasExited) == nil {
			close(daemon.exited)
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

// release stops watching the process, and leaves it running.
func (d *daemonProcess) release() {
	_ = d.pidfd.Close()
}

func (d *daemonProcess) stop(ctx context.Context) error {
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		if err := unix.PidfdSendSignal(int(d.pidfd.Fd()), signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("signal process %d: %w", d.pid, err)
		}
		select {
		case <-d.exited:
			return nil
		case <-ctx.Done():
		case <-time.After(privateStopTimeout):
		}
	}
	return errors.Join(fmt.Errorf("process %d has been killed, but is not gone yet", d.pid), ctx.Err())
}

// daemonOutput is the file that containerd appends to. A pipe would break with the agent.
type daemonOutput string

const maxDaemonOutput = 1 << 20

// trim empties a file that has grown too large, and keeps its end beside it.
func (o daemonOutput) trim() error {
	if info, err := os.Stat(string(o)); err != nil || info.Size() <= maxDaemonOutput {
		return nil // A file that is gone needs no trimming.
	}
	end, err := readTail(string(o), maxDaemonOutput)
	return errors.Join(err, os.Truncate(string(o), 0), os.WriteFile(string(o)+".1", end, 0o600))
}

func (o daemonOutput) lastWords() string {
	end, _ := readTail(string(o), 1<<10)
	if end = bytes.TrimSpace(end); len(end) == 0 {
		return fmt.Sprintf("it wrote nothing to %s", o)
	}
	return fmt.Sprintf("%s ends with: %s", o, end[bytes.LastIndexByte(end, '\n')+1:])
}
