package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
)

const serviceName = "minilet.service"

// Booted reports whether systemd is this host's init system.
func Booted() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// HostShuttingDown reports whether the host is powering off or rebooting, which tells that SIGTERM
// from the one of `systemctl stop` or `restart`. If systemd gives no answer the result is false,
// which leaves the pods alone.
func HostShuttingDown(ctx context.Context) bool {
	if !Booted() {
		return false
	}
	state, err := systemState(ctx)
	if err != nil {
		slog.Warn("Cannot tell whether the host is shutting down; assuming that it is not", "error", err)
	}
	return state == "stopping"
}

func systemState(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	conn, err := dialManager(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	property, err := conn.SystemStateContext(ctx)
	if err != nil {
		return "", fmt.Errorf("read systemd's state: %w", err)
	}
	var state string
	err = property.Value.Store(&state)
	return state, err
}

// MemoryPercent limits a scope to a share of the machine's memory.
func MemoryPercent(percent uint32) dbus.Property {
	return dbus.Property{Name: "MemoryMaxScale", Value: godbus.MakeVariant(math.MaxUint32 / 100 * percent)}
}

// MoveToScope moves a process out of the agent's service into the delegated scope name, such as
// "minilet-containerd.scope". There it and its children outlive the agent, and at shutdown they are
// stopped after it. A scope that still holds the children of an earlier process is joined.
func MoveToScope(ctx context.Context, name, description string, pid int, limits ...dbus.Property) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := dialManager(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()

	pids := []uint32{uint32(pid)} //nolint:gosec // A PID has at most 22 bits.
	if conn.AttachProcessesToUnit(ctx, name, "/", pids) == nil {
		return nil
	}
	result := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(ctx, name, "replace", append([]dbus.Property{
		dbus.PropDescription(description),
		dbus.PropPids(pids...),
		dbus.PropBefore(serviceName),
		{Name: "Delegate", Value: godbus.MakeVariant(true)},
		{Name: "TasksMax", Value: godbus.MakeVariant(^uint64(0))},
		{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")},
	}, limits...), result)
	if err != nil {
		return fmt.Errorf("move process %d to %s: %w", pid, name, err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("move process %d to %s: %w", pid, name, ctx.Err())
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("move process %d to %s: %s; see `journalctl -u %[2]s`", pid, name, outcome)
		}
		return nil
	}
}

// dialManager connects to systemd's own socket, which needs no dbus-daemon and so works all through
// a shutdown. The connection ends with ctx.
//
// systemd overlooks a first call that it reads together with the end of the handshake, and the dial
// then hangs. So a slow dial is dropped and made again, with more patience.
func dialManager(ctx context.Context) (*dbus.Conn, error) {
	for patience := 100 * time.Millisecond; ctx.Err() == nil; patience += patience / 4 {
		attempt, drop := context.WithCancel(ctx)
		timer := time.AfterFunc(patience, drop)
		conn, err := dbus.NewSystemdConnectionContext(attempt)
		if !timer.Stop() {
			continue
		}
		if err != nil {
			drop()
			return nil, fmt.Errorf("connect to systemd: %w", err)
		}
		return conn, nil
	}
	return nil, fmt.Errorf("connect to systemd: %w", ctx.Err())
}
