package manifest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// removalDelay is how long an object outlives its declaration. Editors save by moving a file away and writing a new
// one, and people move an object by cutting it from one file before they paste it into another.
const removalDelay = 300 * time.Millisecond

// ledger knows what each file declares, and so which objects are in force. It does no I/O, and the cost of a change
// depends only on the file that changed.
type ledger struct {
	opts    Options
	sources map[string]*source
	claims  map[Key][]*claim // the first is in force; the others wait their turn

	vanished map[string]time.Time // files that are gone, and when to forget them
	lapsing  map[*claim]time.Time // claims that their files no longer make, and when they end

	inForce      map[Key]store.Object // as delivered
	touchedKeys  map[Key]bool
	touchedFiles map[string]bool
	statuses     map[string]store.ManifestStatus // as delivered
}

// source is a file, or a folder about which there is something to say.
type source struct {
	digest           digest // of the content last read, good or not
	errors, warnings []Problem
	good             []byte // the last good content
	objects          []Declaration
}

// claim is one file's declaration of an object.
type claim struct {
	Declaration
	file string
}

func newLedger(opts Options) *ledger {
	return &ledger{
		opts: opts, sources: map[string]*source{}, claims: map[Key][]*claim{},
		vanished: map[string]time.Time{}, lapsing: map[*claim]time.Time{},
		inForce: map[Key]store.Object{}, touchedKeys: map[Key]bool{}, touchedFiles: map[string]bool{},
		statuses: map[string]store.ManifestStatus{},
	}
}

// restore takes up where an earlier run left off: with its last good files, and the same winners among duplicates.
func (l *ledger) restore(records []record) {
	for _, r := range records {
		l.load(r.File, r.Content, time.Time{})
	}
	for _, r := range records {
		for _, key := range r.InForce {
			if i := l.claimIndex(key, r.File); i > 0 {
				l.claims[key][0], l.claims[key][i] = l.claims[key][i], l.claims[key][0]
			}
		}
	}
}

// present notes that a file exists.
func (l *ledger) present(name string) *source {
	if l.sources[name] == nil {
		l.sources[name] = &source{}
	}
	if _, isBack := l.vanished[name]; isBack {
		delete(l.vanished, name)
		l.touchFile(name)
	}
	return l.sources[name]
}

// load takes a file's content. Objects that it no longer declares lapse at the given time.
func (l *ledger) load(name string, content []byte, lapse time.Time) {
	s, sum := l.present(name), sha256.Sum256(content)
	if s.digest == sum {
		return
	}
	file := read(name, content, l.opts)
	if len(s.objects) > 0 && isBlank(content) {
		file = unreadable(name, errors.New("is empty; to stop what it declared, delete it"))
	}
	if len(file.Errors) == 0 {
		l.declare(name, content, file.Objects, lapse)
	} else if s.good == nil {
		l.inherit(name, sum, lapse)
	}
	l.remark(file)
	s.digest = sum
}

// inherit lets a broken file keep its last good version when it is renamed.
func (l *ledger) inherit(name string, sum digest, lapse time.Time) {
	for former := range l.vanished {
		if s := l.sources[former]; s.digest == sum && s.good != nil {
			l.declare(name, s.good, read(name, s.good, l.opts).Objects, lapse)
			return
		}
	}
}

// remark sets the problems of a file or folder, and leaves its objects as they are.
func (l *ledger) remark(file File) {
	s := l.present(file.Name)
	s.digest, s.errors, s.warnings = digest{}, file.Errors, file.Warnings
	l.touchedFiles[file.Name] = true
}

func (l *ledger) declare(name string, content []byte, objects []Declaration, lapse time.Time) {
	s := l.sources[name]
	for _, old := range s.objects {
		l.lapsing[l.claims[old.Key][l.claimIndex(old.Key, name)]] = lapse
		l.touchedKeys[old.Key] = true
	}
	for _, object := range objects {
		if i := l.claimIndex(object.Key, name); i >= 0 {
			l.claims[object.Key][i].Declaration = object
			delete(l.lapsing, l.claims[object.Key][i])
		} else {
			l.claims[object.Key] = append(l.claims[object.Key], &claim{object, name})
		}
		l.touchedKeys[object.Key] = true
	}
	s.good, s.objects = content, objects
}

func (l *ledger) claimIndex(key Key, file string) int {
	return slices.IndexFunc(l.claims[key], func(c *claim) bool { return c.file == file })
}

func (l *ledger) touchFile(name string) {
	l.touchedFiles[name] = true
	for _, object := range l.sources[name].objects {
		l.touchedKeys[object.Key] = true
	}
}

// vanish notes that a file is gone. Unless it is back by the given time, it is then forgotten.
func (l *ledger) vanish(name string, deadline time.Time) {
	if _, already := l.vanished[name]; !already && l.sources[name] != nil {
		l.vanished[name] = deadline
	}
}

// expire carries out the removals that are due.
func (l *ledger) expire(now time.Time) {
	for name, deadline := range l.vanished {
		if !deadline.After(now) {
			l.declare(name, nil, nil, now)
			delete(l.vanished, name)
			delete(l.sources, name)
			l.touchedFiles[name] = true
		}
	}
	for c, deadline := range l.lapsing {
		if !deadline.After(now) {
			delete(l.lapsing, c)
			l.claims[c.Key] = slices.DeleteFunc(l.claims[c.Key], func(other *claim) bool { return other == c })
			l.touchedKeys[c.Key] = true
		}
	}
}

// flush returns what has changed since the last call, and the files that it had to look at.
func (l *ledger) flush() (update Update, touched []string) {
	for key := range l.touchedKeys {
		var object store.Object
		if claims := l.claims[key]; len(claims) > 0 {
			object = claims[0].Object
		}
		for _, c := range l.claims[key] {
			l.touchedFiles[c.file] = true
		}
		if !equality.Semantic.DeepEqual(object, l.inForce[key]) {
			update.Changes = append(update.Changes, Change{key, clone(object)})
		}
		if l.inForce[key] = object; object == nil {
			delete(l.inForce, key)
			delete(l.claims, key)
		}
	}
	slices.SortFunc(update.Changes, func(a, b Change) int { return a.Key.compare(b.Key) })
	touched = sortedKeys(l.touchedFiles)
	for _, name := range touched {
		l.report(name, &update)
	}
	// Fresh maps, since ranging over a cleared one still costs its largest size.
	l.touchedKeys, l.touchedFiles = map[Key]bool{}, map[string]bool{}
	return update, touched
}

func clone(object store.Object) store.Object {
	if object == nil {
		return nil
	}
	return object.DeepCopyObject().(store.Object)
}

func (l *ledger) report(name string, update *Update) {
	previous, reported := l.statuses[name]
	if l.sources[name] == nil {
		if delete(l.statuses, name); reported {
			update.RemovedFiles = append(update.RemovedFiles, name)
		}
		return
	}
	if status := l.status(name); !reported || !equality.Semantic.DeepEqual(status, previous) {
		l.statuses[name] = status
		manifest := &store.Manifest{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status}
		manifest.SetGroupVersionKind(store.ManifestKind)
		update.Files = append(update.Files, manifest)
	}
}

func (l *ledger) status(name string) store.ManifestStatus {
	s := l.sources[name]
	status := store.ManifestStatus{State: store.Valid, Warnings: describe(s.warnings)}
	var duplicates []Problem
	for _, object := range s.objects {
		first := l.claims[object.Key][0]
		_, lapsing := l.lapsing[first]
		_, vanished := l.vanished[first.file]
		if first.file == name {
			status.Objects = append(status.Objects, object.Key.String())
		} else if !lapsing && !vanished { // otherwise this is a move, about to complete
			duplicates = append(duplicates, duplicate(name, object, first.file))
		}
	}
	status.Errors = describe(slices.Concat(s.errors, arrange(duplicates)))
	if len(s.errors) > 0 && len(status.Objects) > 0 {
		status.State = store.Stale
	} else if len(status.Errors) > 0 {
		status.State = store.Invalid
	}
	return status
}

func duplicate(file string, object Declaration, incumbent string) Problem {
	return Problem{file, object.Line, "metadata.name", fmt.Sprintf("%s is already declared in %s", object.Key, incumbent)}
}

// record returns what a later run needs to know of a file. It has no content if there is nothing to know.
func (l *ledger) record(name string) record {
	r := record{Version: recordVersion, File: name}
	if s := l.sources[name]; s != nil && len(s.objects) > 0 {
		r.Content = s.good
		for _, object := range s.objects {
			if l.claims[object.Key][0].file == name {
				r.InForce = append(r.InForce, object.Key)
			}
		}
	}
	return r
}
