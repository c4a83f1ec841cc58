package systemd

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// exitAllowance is the time that the agent gets to exit once its pods have used up their budget.
const exitAllowance = 15 * time.Second

// Ready says that start-up or a reload has finished, and sets the line in `systemctl status`.
func Ready(status string) {
	notify(daemon.SdNotifyReady, statusField(status))
}

// Status sets the line in `systemctl status`.
func Status(status string) {
	notify(statusField(status))
}

// Reloading says that a reload has begun. Ready must follow, or systemd times the reload out.
func Reloading() {
	notify(daemon.SdNotifyReloading, daemon.SdNotifyMonotonicUsec())
}

// Stopping says that the agent is on its way out, and asks for budget and a little more before
// systemd kills it, even if that is longer than the unit's TimeoutStopSec.
func Stopping(budget time.Duration) {
	notify(daemon.SdNotifyStopping, fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", (budget+exitAllowance).Microseconds()))
}

// Watchdog pets systemd's watchdog for as long as alive returns nil, until ctx ends. Each call of
// alive gets a quarter of WatchdogSec, so one slow answer does not cost the agent its life.
// Without a watchdog it returns at once.
func Watchdog(ctx context.Context, alive func(context.Context) error) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		slog.Warn("Cannot read the watchdog's settings", "error", err)
	}
	if limit == 0 {
		return
	}
	period := limit / 4
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		check, cancel := context.WithTimeout(ctx, period)
		err := alive(check)
		cancel()
		if err == nil {
			notify(daemon.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			slog.Error("The agent does not respond; systemd restarts it if this lasts", "limit", limit, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// statusField keeps status on one line, as a second line would be read as a field of its own.
func statusField(status string) string {
	return "STATUS=" + strings.Join(strings.Fields(status), " ")
}

func notify(fields ...string) {
	if _, err := daemon.SdNotify(false, strings.Join(fields, "\n")); err != nil {
		slog.Warn("Cannot notify systemd", "state", fields[0], "error", err)
	}
}
