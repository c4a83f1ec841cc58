package auth

import (
	"cmp"
	"crypto/rand"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A box without a battery boots in 1970, and any box may jump by years. So a token's life is counted in running time:
// the sum of the machine's uptimes. The wall clock only adds the time for which the machine was off.

// forever is the life of a token that does not expire.
const forever = time.Duration(math.MaxInt64)

// credibleFrom is earlier than any right reading of the wall clock: no release before it had tokens.
var credibleFrom = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// clock reads the machine's times.
type clock struct {
	boot   string // differs after each reboot
	uptime func() time.Duration
	wall   func() time.Time
}

func systemClock() clock {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, each start counts as a reboot
	return clock{boot: cmp.Or(strings.TrimSpace(string(id)), rand.Text()), wall: time.Now, uptime: func() time.Duration {
		var now unix.Timespec
		_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail; it counts time asleep too
		return time.Duration(now.Nano())
	}}
}

// runningTime is a reading that is saved, from which later boots count on.
type runningTime struct {
	Boot    string        `json:"boot"`
	Earlier time.Duration `json:"earlier"` // of the boots before
	Uptime  time.Duration `json:"uptime"`
}

func (r runningTime) total() time.Duration { return r.Earlier + r.Uptime }

// after takes a reading. What an earlier boot ran after its last reading is not counted.
func (c clock) after(last runningTime) runningTime {
	if last.Boot == c.boot {
		return runningTime{c.boot, last.Earlier, c.uptime()}
	}
	return runningTime{c.boot, last.total(), c.uptime()}
}

// deadline is when a token ends.
type deadline struct {
	Boot    string `json:"boot"`    // in which it was issued
	Running int64  `json:"running"` // in seconds
}

func (d deadline) at() time.Duration { return time.Duration(d.Running) * time.Second }

// lifeLeft says how long a token that expires is still good.
func (c clock) lifeLeft(token *claims, now runningTime) time.Duration {
	left := token.Ends.at() - now.total()
	if token.Ends.Boot == c.boot || token.IssuedAt.Before(credibleFrom) {
		return left
	}
	return min(left, token.ExpiresAt.Sub(c.wall()))
}
