package writable

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/minilet/minilet/runtime/poll"
)

const (
	// period spaces the looks at the signs. The kernel has no one event for all the ways in which a disk fails.
	period = 5 * time.Second
	// recheckTimeout keeps a disk that hangs from holding up the caller of Recheck.
	recheckTimeout = time.Second
	// locateRetry spaces the questions about a folder whose place is not known yet.
	locateRetry = 5 * time.Second
)

// Config is what a Watcher watches, and whom it tells.
type Config struct {
	// Dirs are the folders that are known from the start.
	Dirs []string
	// Report hears each change: one line that names every folder that cannot be written, or nil.
	Report func(fault error)
}

// A Watcher follows some folders. It tries a write when a folder's signs have changed, while the node is busy anyway,
// and for as long as the last one was refused.
type Watcher struct {
	config   Config
	check    func(dir string) error
	rechecks chan chan<- struct{} // each is closed when its check is done
	added    chan string

	signs    signReader
	healthy  map[string]signs // at each folder's last write, if that succeeded
	reported string
}

// NewWatcher checks the folders once, and reports a fault before it returns.
func NewWatcher(config Config) *Watcher {
	w := &Watcher{config: config, check: Check, rechecks: make(chan chan<- struct{}), added: make(chan string), signs: signReader{}, healthy: map[string]signs{}}
	w.look(true)
	return w
}

// Run watches until ctx ends. busy has a value waiting whenever the node has written or tried to, which uncovers a
// failure that shows no sign.
func (w *Watcher) Run(ctx context.Context, busy <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case done := <-w.rechecks:
			w.look(true)
			close(done)
		case dir := <-w.added:
			w.config.Dirs = append(slices.Clip(w.config.Dirs), dir)
			w.look(true)
		case <-poll.After(period):
			select {
			case <-busy:
				w.look(true)
			default:
				w.look(false)
			}
		}
	}
}

// AddWhenKnown asks locate for one more folder until it answers, as containerd does once it is up, and has Run watch it.
func (w *Watcher) AddWhenKnown(ctx context.Context, locate func(context.Context) (string, error)) {
	for ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, locateRetry)
		dir, err := locate(asking)
		if err == nil {
			cancel()
			select {
			case w.added <- dir:
			case <-ctx.Done():
			}
			return
		}
		<-asking.Done()
		cancel()
	}
}

// Recheck has Run try a write in every folder now, and returns once any change has been reported.
func (w *Watcher) Recheck() {
	done, timeout := make(chan struct{}), time.After(recheckTimeout)
	select {
	case w.rechecks <- done:
	case <-timeout:
		return
	}
	select {
	case <-done:
	case <-timeout:
	}
}

func (w *Watcher) look(tryAll bool) {
	var faults []string
	ext4Errors := map[string]string{}
	for _, dir := range w.config.Dirs {
		now := w.signs.read(dir, ext4Errors)
		if before, known := w.healthy[dir]; known && before == now && !tryAll {
			continue
		}
		if err := w.check(dir); err != nil {
			delete(w.healthy, dir)
			faults = append(faults, err.Error())
		} else {
			w.healthy[dir] = now
		}
	}
	text := strings.Join(faults, "; ")
	if text == w.reported {
		return
	}
	if w.reported = text; text == "" {
		w.config.Report(nil)
	} else {
		w.config.Report(errors.New(text))
	}
}
