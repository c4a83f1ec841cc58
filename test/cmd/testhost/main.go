// Testhost runs a command as root in a throwaway host, and exits with its status:
//
//	testhost bash
//	go test -tags privileged -exec testhost ./runtime
//
// The host has its own processes, mounts, cgroups, /run, /var/lib and /var/log, and a network that
// leads nowhere. Hosts can run side by side and inside one another. When the command ends, so does
// everything it started. It is a tidy place to work, not a security boundary: the kernel and the
// rest of the file system are the machine's.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/minilet/minilet/runtime/network"
)

// The program runs itself again for each stage, which it names in stageVariable.
const (
	stageVariable = "TESTHOST_STAGE"
	stageEnter    = "enter" // PID 1, about to enter its cgroups
	stageInit     = "init"  // PID 1
)

// signalGrace is how long the command has to end after a signal.
const signalGrace = 30 * time.Second

// Only the first thread is set to die with its parent, and an exec keeps that, like a namespace, only from its own thread.
func init() { runtime.LockOSThread() }

func main() {
	status, err := runStage(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "testhost:", err)
		status = 125
	}
	os.Exit(status)
}

func runStage(args []string) (int, error) {
	if len(args) == 0 {
		return 0, errors.New("usage: testhost COMMAND [ARGUMENT...]")
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	stage := os.Getenv(stageVariable)
	_, noSystemd := os.Stat("/run/systemd/system")
	switch {
	case stage == stageInit && os.Getpid() == 1:
		return runInit(scratch(args[0]), args[1:])
	case stage == stageEnter && os.Getpid() == 1:
		if err := enterCgroups(scratch(args[0])); err != nil {
			return 0, err
		}
		return 0, become(stageInit, []string{"/proc/self/exe"}, args)
	case os.Geteuid() != 0:
		return 0, become("", []string{"sudo", "--preserve-env", "env", "PATH=" + os.Getenv("PATH"), self}, args)
	case noSystemd == nil:
		if err := enterScope(); err != nil {
			return 0, err
		}
		return runHost(args, true)
	}
	return runHost(args, false)
}

// become replaces this process, and returns only if that fails.
func become(stage string, command, args []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	if err := os.Setenv(stageVariable, stage); err != nil {
		return err
	}
	return syscall.Exec(path, append(command, args...), os.Environ())
}

// runHost makes the host, waits for it to end and removes it.
func runHost(args []string, delegated bool) (status int, err error) {
	signals := catchSignals()
	removeAbandoned()
	// Loaded from inside, it would begin to filter the machine's own bridges. If it is missing, the tests that need it fail.
	_ = network.LoadBridgeNetfilter()
	dir, lock, err := newScratch()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, dir.remove(), lock.Close()) }()
	if err := makeCgroups(dir, delegated); err != nil {
		return 0, fmt.Errorf("make the host's cgroups: %w", err)
	}

	host := exec.Command("/proc/self/exe", append([]string{string(dir)}, args...)...)
	host.Env = append(os.Environ(), stageVariable+"="+stageEnter)
	host.Stdin, host.Stdout, host.Stderr = os.Stdin, os.Stdout, os.Stderr
	host.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Pdeathsig:  syscall.SIGKILL,
		Setpgid:    !interactive(),
	}
	if err := host.Start(); err != nil {
		return 0, fmt.Errorf("make the host's namespaces: %w", err)
	}
	go func() {
		for s := range signals {
			_ = host.Process.Signal(s)
			time.AfterFunc(signalGrace, func() { _ = host.Process.Kill() })
		}
	}()
	if err := host.Wait(); host.ProcessState == nil {
		return 0, err
	}
	return exitStatus(host.ProcessState.Sys().(syscall.WaitStatus)), nil
}

// catchSignals returns the signals to pass on to the command.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGHUP)
	fromKeyboard := signals
	if interactive() {
		fromKeyboard = make(chan os.Signal, 1) // The terminal sends these to the command itself.
	}
	signal.Notify(fromKeyboard, syscall.SIGINT, syscall.SIGQUIT)
	return signals
}

func interactive() bool { return term.IsTerminal(syscall.Stdin) }

func exitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
