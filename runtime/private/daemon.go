package private

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/internal/process"
)

func daemonArguments(configPath string) []string {
	return []string{"--log-level", "warn", "--config", configPath}
}

func startDaemon(configPath string, output daemonOutput) (*process.Daemon, error) {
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
	daemon, err := process.Hold(cmd.Process.Pid) // Before the wait, which frees the PID.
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

// findDaemon returns nil if no containerd runs with the config.
func findDaemon(configPath string) (*process.Daemon, error) {
	return process.Find(func(pid int) bool {
		return strings.HasSuffix(process.CommandLine(pid), "\x00"+strings.Join(daemonArguments(configPath), "\x00")+"\x00")
	})
}

// daemonOutput is the file that containerd appends to. A pipe would break with the agent.
type daemonOutput string

const maxDaemonOutput = 1 << 20

// trim empties a file that has grown too large, and keeps its end beside it.
func (o daemonOutput) trim() error {
	if info, err := os.Stat(string(o)); err != nil || info.Size() <= maxDaemonOutput {
		return nil // A file that is gone needs no trimming.
	}
	end, err := files.ReadTail(string(o), maxDaemonOutput)
	return errors.Join(err, os.Truncate(string(o), 0), os.WriteFile(string(o)+".1", end, 0o600))
}

func (o daemonOutput) lastLine() string {
	end, _ := files.ReadTail(string(o), 1<<10)
	if end = bytes.TrimSpace(end); len(end) == 0 {
		return fmt.Sprintf("it wrote nothing to %s", o)
	}
	return fmt.Sprintf("%s ends with: %s", o, end[bytes.LastIndexByte(end, '\n')+1:])
}
