package manifest

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/minilet/minilet/agent/internal/durable"
)

const (
	archiveFolder = "last-good"
	recordVersion = 1
)

// record is the last good version of a file, as stored.
type record struct {
	Version int    `json:"version"`
	File    string `json:"file"`
	Content []byte `json:"content"`
	InForce []Key  `json:"inForce"` // its objects, less those that lost to a duplicate
}

func (r record) equal(other record) bool {
	return bytes.Equal(r.Content, other.Content) && slices.Equal(r.InForce, other.InForce)
}

// archive keeps one record per file, where only the agent's user can read it: records hold Secrets.
//
// It writes in the background, so that no pod waits for an fsync. That is safe because a record matters only once
// its file is broken: after a crash that loses one, the file itself is read again.
type archive struct {
	dir  string
	wake chan struct{}

	mu      sync.Mutex
	pending map[string]record

	stored map[string]record // belongs to the writer
}

func openArchive(dir string) (*archive, []record, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	a := &archive{dir: dir, wake: make(chan struct{}, 1), pending: map[string]record{}, stored: map[string]record{}}
	var records []record
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		var r record
		err = json.Unmarshal(data, &r)
		switch {
		case r.Version > recordVersion:
			return nil, nil, fmt.Errorf("%s is from a newer minilet (format %d); upgrade, or delete it", path, r.Version)
		case err == nil && path == a.path(r.File):
			a.stored[r.File] = r
			records = append(records, r)
		default: // damaged, or left by a write that was cut short
			if err := os.Remove(path); err != nil {
				return nil, nil, err
			}
		}
	}
	return a, records, nil
}

func (a *archive) path(file string) string {
	return filepath.Join(a.dir, fmt.Sprintf("%x.json", sha256.Sum256([]byte(file))))
}

// put queues a record. One without content deletes the file's record.
func (a *archive) put(r record) {
	a.mu.Lock()
	a.pending[r.File] = r
	a.mu.Unlock()
	a.nudge()
}

func (a *archive) nudge() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

// start runs the writer. The function that it returns writes what is left, and stops it.
func (a *archive) start() (stop func()) {
	var writer sync.WaitGroup
	writer.Go(func() {
		for range a.wake {
			a.drain()
		}
	})
	return func() {
		a.nudge()
		close(a.wake)
		writer.Wait()
	}
}

// drain writes the queue. What fails, on a full disk say, stays there until the next nudge.
func (a *archive) drain() {
	a.mu.Lock()
	batch := a.pending
	a.pending = map[string]record{}
	a.mu.Unlock()

	var failure error
	for _, r := range batch {
		if err := a.write(r); err != nil {
			failure = err
			a.mu.Lock()
			if _, superseded := a.pending[r.File]; !superseded {
				a.pending[r.File] = r
			}
			a.mu.Unlock()
		}
	}
	if failure != nil {
		slog.Warn("Cannot save the last good version of a manifest; will try again", "error", failure)
	}
}

func (a *archive) write(r record) error {
	if r.equal(a.stored[r.File]) {
		return nil
	}
	if r.Content == nil {
		if err := durable.Remove(a.path(r.File)); err != nil {
			return err
		}
		delete(a.stored, r.File)
		return nil
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := durable.Write(a.path(r.File), data); err != nil {
		return err
	}
	a.stored[r.File] = r
	return nil
}

// Purge deletes the last good versions that a Directory has kept in stateDir.
func Purge(stateDir string) error { return os.RemoveAll(filepath.Join(stateDir, archiveFolder)) }
