package logs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"
)

// ReadOptions are those of `kubectl logs`. The zero value reads all that there is.
type ReadOptions struct {
	Follow, Timestamps    bool
	Since                 time.Time
	TailLines, LimitBytes *int64
}

// Read writes a run's output to w as `kubectl logs` shows it. With Follow it returns once the run is
// finished. It holds no lock while it writes, so a slow w delays only itself. For a run without a log
// the error is fs.ErrNotExist.
func (m *Manager) Read(ctx context.Context, run Run, opts ReadOptions, w io.Writer) error {
	log, err := m.logOf(run)
	if err != nil {
		return fmt.Errorf("no log of run %d of container %s: %w", run.Attempt, run.Container, err)
	}
	end, grown := log.end()
	at := position{segment: log.oldestSegment()}
	if opts.TailLines != nil && *opts.TailLines >= 0 {
		if at, err = tailStart(log, end, *opts.TailLines); err != nil {
			return fmt.Errorf("read the log of container %s: %w", run.Container, err)
		}
	}
	out := newPrinter(w, opts)
	for {
		if err := errors.Join(printRange(ctx, log, at, end, out), out.Flush()); err != nil {
			return err
		}
		if !opts.Follow || grown == nil || out.remaining == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-grown:
		}
		at = end
		end, grown = log.end()
	}
}

func (m *Manager) logOf(run Run) (*rotatingLog, error) {
	if c := m.copier(run); c != nil {
		return c.out, nil
	}
	return findLog(m.cfg.logPath(run))
}

// tailStart finds where the last lines before end begin. A split line counts once.
func tailStart(log *rotatingLog, end position, lines int64) (position, error) {
	start := position{segment: log.oldestSegment()}
	last, found := true, false
	for segment := end.segment; segment >= start.segment && !found; segment-- {
		err := log.readSegment(segment, end, func(file *os.File, size int64) error {
			return scanRecordsBackward(file, size, func(r record, offset int64) bool {
				if r.full || last {
					lines--
				}
				if last, found = false, lines < 0; found {
					start = position{segment, offset}
				}
				return !found
			})
		})
		if err != nil {
			return position{}, err
		}
	}
	return start, nil
}

func printRange(ctx context.Context, log *rotatingLog, at, end position, out *printer) error {
	for ; at.segment <= end.segment && out.remaining > 0 && ctx.Err() == nil; at = (position{segment: at.segment + 1}) {
		err := log.readSegment(at.segment, end, func(file *os.File, size int64) error {
			if at.offset > size { // An operator has emptied the file.
				at.offset = 0
			}
			_, err := scanRecords(file, at.offset, size, out.print)
			return err
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// A printer turns records back into output. A failed write ends it, and Flush returns that error.
type printer struct {
	*bufio.Writer
	since      time.Time
	timestamps bool
	remaining  int64
	midLine    bool
}

func newPrinter(w io.Writer, opts ReadOptions) *printer {
	p := &printer{Writer: bufio.NewWriterSize(w, 32<<10), since: opts.Since, timestamps: opts.Timestamps, remaining: math.MaxInt64}
	if opts.LimitBytes != nil {
		p.remaining = max(0, *opts.LimitBytes)
	}
	return p
}

// print reports whether there is any use in more records.
func (p *printer) print(r record) bool {
	if !p.since.IsZero() && r.before(p.since) {
		return true
	}
	if p.timestamps && !p.midLine {
		p.emit(r.stamp)
		p.emit([]byte(" "))
	}
	p.emit(r.output)
	p.midLine = !r.full
	return p.remaining > 0
}

func (p *printer) emit(b []byte) {
	n, err := p.Write(b[:min(int64(len(b)), p.remaining)])
	p.remaining -= int64(n)
	if err != nil {
		p.remaining = 0
	}
}
