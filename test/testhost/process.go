package testhost

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait for something that should happen. It allows for a busy, emulated machine.
const Patience = 90 * time.Second

// Process is a server that a test has started.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// StartProcess starts a server and appends its output to the file log. The caller ends it.
func StartProcess(t testing.TB, log string, argv ...string) *Process {
	t.Helper()
	output, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	p := &Process{cmd: exec.Command(argv[0], argv[1:]...), log: log, done: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = output, output
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // Signal reports the status.
		close(p.done)
	}()
	return p
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Stop sends a signal, waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) Stop(t testing.TB, signal syscall.Signal) int {
	t.Helper()
	_ = p.cmd.Process.Signal(signal) // It may have ended already.
	select {
	case <-p.done:
	case <-time.After(Patience):
		t.Errorf("%s still runs %v after %q", p.cmd.Path, Patience, signal)
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // Its stacks go to the log.
		<-p.done
	}
	return p.cmd.ProcessState.ExitCode()
}

// Await waits until ready returns nil. It fails the test as soon as the process ends.
func (p *Process) Await(t testing.TB, ready func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	for err := ready(ctx); err != nil; err = ready(ctx) {
		select {
		case <-p.done:
			t.Fatalf("%s ended with %v:\n%s", p.cmd.Path, p.cmd.ProcessState, Tail(p.log, 40))
		case <-ctx.Done():
			t.Fatalf("%s is not ready: %v\n%s", p.cmd.Path, err, Tail(p.log, 40))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func listening(network, address string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// Tail returns the last lines of a log, for a failure's report.
func Tail(log string, count int) string {
	content, err := os.ReadFile(log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(content)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
