package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/testhost"
)

// interfaces is for `ip -batch`. The bridge has no ports, so the default route leads nowhere.
const interfaces = `link set lo up
link add uplink up type bridge
address add ` + testhost.NodeIP + `/24 dev uplink
route add default via 192.0.2.1
`

const tempDir = "/var/lib/tmp"

// runInit is PID 1: it furnishes the host, starts the command and reaps orphans until that ends.
func runInit(dir scratch, args []string) (int, error) {
	signals := catchSignals()
	err := errors.Join(
		os.Unsetenv(stageVariable),
		os.Setenv("TESTHOST", "1"),
		os.Setenv("TMPDIR", tempDir),
		os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"),
		unix.Sethostname([]byte("testhost")),
	)
	if err != nil {
		return 0, err
	}
	if err := mountAll(dir); err != nil {
		return 0, err
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin, ip.Stderr = strings.NewReader(interfaces), os.Stderr
	if err := ip.Run(); err != nil {
		return 0, fmt.Errorf("set up the network: %w", err)
	}

	command := exec.Command(args[0], args[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: !interactive()}
	if err := command.Start(); err != nil {
		return 0, fmt.Errorf("%w (the machine's /run, /var/lib and /var/log do not show in the host)", err)
	}
	target := command.Process.Pid
	if !interactive() {
		target = -target // Its whole group, as a terminal would.
	}
	go func() {
		for s := range signals {
			_ = syscall.Kill(target, s.(syscall.Signal))
		}
	}()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == command.Process.Pid {
			return exitStatus(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, os.NewSyscallError("wait4", err)
		}
	}
}

func mountAll(dir scratch) error {
	cgroups, err := hierarchies()
	if err != nil {
		return err
	}
	resolvConf, _ := filepath.EvalSymlinks("/etc/resolv.conf")
	steps := []func() error{
		func() error { return propagate(unix.MS_PRIVATE) }, // First, so that no other step reaches the machine.
		func() error { return replace("proc", "/proc", "") },
		func() error { return maskIfPresent("/proc/sysrq-trigger") },
		func() error { return replace("sysfs", "/sys", "") },
		func() error { return mountCgroups(cgroups) },
		func() error { return replace("tmpfs", "/run", "mode=755") },
		func() error { return replace("tmpfs", "/dev/shm", "") },
		func() error { return os.Mkdir("/run/lock", 0o755) },
		func() error { return restoreResolvConf(resolvConf) },
		func() error { return cover("/var/log", dir.path("log")) },
		func() error { return cover("/var/lib", dir.path("lib")) }, // Last, since it hides dir.
		func() error { return errors.Join(os.Mkdir(tempDir, 0), os.Chmod(tempDir, os.ModeSticky|0o777)) },
		func() error { return propagate(unix.MS_SHARED) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func propagate(mode uintptr) error {
	return os.NewSyscallError("set the propagation of /", unix.Mount("", "/", "", unix.MS_REC|mode, ""))
}

func mount(kind, target, options string) error {
	return os.NewSyscallError("mount "+target, unix.Mount(kind, target, kind, 0, options))
}

// replace unmounts first, since mounts that are only hidden still mislead readers of mountinfo.
func replace(kind, target, options string) error {
	var err error
	for err == nil {
		err = unix.Unmount(target, unix.MNT_DETACH)
	}
	return mount(kind, target, options)
}

func bind(source, target string) error {
	return os.NewSyscallError("bind over "+target, unix.Mount(source, target, "", unix.MS_BIND, ""))
}

func cover(target, empty string) error {
	if err := os.Mkdir(empty, 0o755); err != nil {
		return err
	}
	return bind(empty, target)
}

func maskIfPresent(file string) error {
	if err := bind(os.DevNull, file); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// restoreResolvConf gives /etc/resolv.conf its target again, if that was in the machine's /run.
func restoreResolvConf(target string) error {
	if !strings.HasPrefix(target, "/run/") {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, []byte("nameserver 192.0.2.1\n"), 0o644)
}
