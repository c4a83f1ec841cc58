package server

import (
	"bytes"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/minilet/minilet/runtime/traffic/control"
)

// Clients cause most lines, so they must not be able to fill the journal, or to wait for it.
const (
	logBurst    = 10
	logInterval = time.Minute
	maxLogLine  = 1000
)

// logTo sends warnings to the agent's log, while there is an agent.
func logTo(agent func() *control.Conn) *slog.Logger {
	lines := &logQueue{queue: make(chan string, logBurst), limit: rate.NewLimiter(rate.Every(logInterval), logBurst)}
	go func() {
		for line := range lines.queue {
			if conn := agent(); conn != nil {
				_ = conn.Send(control.Message{Log: line}) // The conversation ends by the same error.
			}
		}
	}()
	return slog.New(slog.NewTextHandler(lines, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: withoutTimeAndLevel}))
}

func withoutTimeAndLevel(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
		return slog.Attr{}
	}
	return a
}

// logQueue drops the lines that come too fast.
type logQueue struct {
	queue chan string
	limit *rate.Limiter
}

func (q *logQueue) Write(line []byte) (int, error) {
	if q.limit.Allow() {
		select {
		case q.queue <- string(bytes.TrimSpace(line[:min(len(line), maxLogLine)])):
		default:
		}
	}
	return len(line), nil
}
