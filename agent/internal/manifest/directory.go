package manifest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/minilet/minilet/agent/internal/pulse"
	"github.com/minilet/minilet/agent/internal/store"
)

const (
	// The safety net, for file systems that send no events.
	resyncPeriod = time.Minute
	// Closing a file sends no event, so one that is being written is looked at again, ever less often.
	firstRetry, lastRetry = 2 * time.Millisecond, 500 * time.Millisecond
)

// Change is an object that is new, changed or removed.
type Change struct {
	Key Key
	// Object is nil if removed. Otherwise it is valid and defaulted, has no status or server-set metadata, and carries
	// store.FileAnnotation. It is the receiver's to keep or change.
	Object store.Object
}

// Update is what differs from the Update before.
type Update struct {
	Changes      []Change          // in the order of their keys; a move between files is a changed annotation, never a removal
	Files        []*store.Manifest // new or changed statuses
	RemovedFiles []string
	Complete     bool // the directory has been read at least once, so what was not delivered does not exist
}

// Directory follows a tree of manifests.
type Directory struct {
	// Pulse is that of Watch. Whoever takes long over an Update beats it meanwhile.
	Pulse pulse.Pulse

	root    string
	archive *archive
	rescan  chan struct{}

	// The rest belongs to Watch.
	ledger   *ledger
	watcher  *fsnotify.Watcher
	closing  sync.WaitGroup // the watcher before
	tree     *tree
	busy     map[string]retry // files that are being written
	complete bool
}

type retry struct {
	at    time.Time
	delay time.Duration
}

// NewDirectory prepares to follow path, which need not exist. It keeps last good versions in stateDir/last-good.
func NewDirectory(path, stateDir string, opts Options) (*Directory, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("locating the manifest directory: %w", err)
	}
	archive, records, err := openArchive(filepath.Join(stateDir, archiveFolder))
	if err != nil {
		return nil, fmt.Errorf("loading the last good manifests: %w", err)
	}
	d := &Directory{root: root, archive: archive, rescan: make(chan struct{}, 1), ledger: newLedger(opts)}
	d.ledger.restore(records)
	return d, nil
}

// Rescan has Watch read every file again. It does not block.
func (d *Directory) Rescan() {
	select {
	case d.rescan <- struct{}{}:
	default:
	}
}

// Watch delivers changes until ctx ends, and then returns nil. The first Update, sent even if it is empty, holds
// everything. Watch may be called once.
func (d *Directory) Watch(ctx context.Context, deliver func(Update)) error {
	var err error
	if d.watcher, err = fsnotify.NewWatcher(); err != nil {
		return fmt.Errorf("watching %s: %w; check the fs.inotify sysctls", d.root, err)
	}
	defer d.closing.Wait()
	defer func() { _ = d.watcher.Close() }()
	defer d.archive.start()()
	resync := time.NewTicker(resyncPeriod)
	defer resync.Stop()

	d.Pulse.Work()
	d.scan(time.Now()) // what went while the agent was down has had its delay
	d.ledger.expire(time.Now())
	d.publish(deliver, true)
	for {
		d.Pulse.Rest()
		wasComplete := d.complete
		select {
		case <-ctx.Done():
			return nil
		case event := <-d.watcher.Events:
			d.Pulse.Work()
			d.notice(filepath.Clean(event.Name))
		case <-d.nextDeadline():
			d.Pulse.Work()
			d.catchUp(time.Now())
		case <-d.watcher.Errors: // the queue overflowed
			d.rewatch()
		case <-d.rescan:
			d.rewatch()
		case <-resync.C:
			d.rewatch()
			d.archive.nudge()
		}
		d.publish(deliver, d.complete != wasComplete)
	}
}

func (d *Directory) publish(deliver func(Update), evenIfEmpty bool) {
	update, touched := d.ledger.flush()
	update.Complete = d.complete
	if evenIfEmpty || len(update.Changes)+len(update.Files)+len(update.RemovedFiles) > 0 {
		deliver(update)
	}
	for _, name := range touched {
		d.archive.put(d.ledger.record(name))
	}
}

func (d *Directory) notice(place string) {
	names, filesOnly := d.tree.affected(place)
	if !filesOnly {
		d.rewatch()
		return
	}
	for _, name := range names {
		d.load(name, time.Now().Add(removalDelay))
	}
}

// rewatch starts afresh. Watches follow folders as they move, so replacing them all is simpler than mending them.
func (d *Directory) rewatch() {
	d.Pulse.Work()
	if fresh, err := fsnotify.NewWatcher(); err == nil { // otherwise the old one has to do
		// Closing takes the kernel milliseconds, which no pod should wait for.
		old := d.watcher
		d.closing.Wait()
		d.closing.Go(func() { _ = old.Close() })
		d.watcher = fresh
	}
	d.scan(time.Now().Add(removalDelay))
}

// scan reads the whole directory. What is missing is removed at the deadline.
func (d *Directory) scan(deadline time.Time) {
	watch := func(place string) error {
		d.Pulse.Beat()
		return d.watcher.Add(place)
	}
	d.tree, d.busy = walk(d.root, watch), map[string]retry{}
	d.complete = d.complete || d.tree.faults["."] == nil
	remarks := d.tree.remarks()
	for name := range d.ledger.sources {
		_, isFile := d.tree.files[name]
		_, isRemark := remarks[name]
		if d.tree.obscured(name) {
			d.ledger.present(name)
		} else if !isFile && !isRemark {
			d.ledger.vanish(name, deadline)
		}
	}
	for _, remark := range remarks {
		d.ledger.remark(remark)
	}
	for _, name := range sortedKeys(d.tree.files) {
		d.load(name, deadline)
	}
}

func (d *Directory) load(name string, deadline time.Time) {
	d.Pulse.Beat()
	delay := min(max(2*d.busy[name].delay, firstRetry), lastRetry)
	delete(d.busy, name)
	switch content, err := d.tree.read(name); {
	case err == nil:
		d.ledger.load(name, content, deadline)
	case errors.Is(err, errBeingWritten):
		d.busy[name] = retry{time.Now().Add(delay), delay}
		if d.ledger.sources[name] != nil {
			d.ledger.present(name)
		}
	case errors.Is(err, fs.ErrNotExist):
		delete(d.tree.files, name)
		d.ledger.vanish(name, deadline)
	default:
		d.ledger.remark(unreadable(name, err))
	}
}

// nextDeadline returns a channel that fires when a retry or a removal is due, or nil if none is pending.
func (d *Directory) nextDeadline() <-chan time.Time {
	deadlines := slices.AppendSeq(slices.Collect(maps.Values(d.ledger.vanished)), maps.Values(d.ledger.lapsing))
	for _, r := range d.busy {
		deadlines = append(deadlines, r.at)
	}
	if len(deadlines) == 0 {
		return nil
	}
	return time.After(time.Until(slices.MinFunc(deadlines, time.Time.Compare)))
}

func (d *Directory) catchUp(now time.Time) {
	// Events may be queued behind this timer, so look at the disk before removing anything.
	for name, deadline := range d.ledger.vanished {
		if _, err := os.Lstat(filepath.Join(d.root, name)); !deadline.After(now) && isManifest(name) && err == nil {
			d.rewatch()
			break
		}
	}
	for _, name := range sortedKeys(d.busy) {
		if !d.busy[name].at.After(now) {
			d.load(name, now.Add(removalDelay))
		}
	}
	d.ledger.expire(now)
}
