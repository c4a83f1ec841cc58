package store

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/runtime/versioned"
)

const formatVersion = 1

// A replica keeps this much of its file allocated beyond what it uses, so that deleting works on a full disk: bbolt
// writes the pages that it changes elsewhere before it frees them.
const baseReserve, reservePerEntry = 256 << 10, 2 << 10

var (
	// The one top-level bucket has the header, and a bucket for each entry. That gives a large entry pages of its
	// own, which a change to its neighbour does not write again.
	rootBucket, headerKey, entryKey = []byte("store"), []byte("header"), []byte("entry")
)

// header describes a whole replica.
type header struct {
	Version  int    `json:"version"`
	Sequence uint64 `json:"sequence"` // counts the saves
	Lost     bool   `json:"lost,omitempty"`
	Entries  int    `json:"entries"`
	// Digest is the exclusive or of all entries' hashes. bbolt itself checks only its two meta pages.
	Digest []byte `json:"digest"`
}

// count adds an entry to the header, or with a sign of -1 takes it out.
func (h *header) count(name, value []byte, sign int) {
	hash := sha256.New()
	hash.Write(name)
	hash.Write(value)
	sum := hash.Sum(nil)
	subtle.XORBytes(sum, sum, h.Digest)
	h.Digest, h.Entries = sum, h.Entries+sign
}

// snapshot is the content of a replica.
type snapshot struct {
	header
	entries map[Key]*Entry
}

// encodedEntries are by their names in the bucket, such as "Pod/default/web". nil deletes.
type encodedEntries map[string][]byte

func encode(entries map[Key]*Entry) (encoded encodedEntries, err error) {
	encoded = make(encodedEntries, len(entries))
	for key, entry := range entries {
		name := key.Kind + "/" + key.Namespace + "/" + key.Name
		if encoded[name] = nil; entry.isSaved() {
			if encoded[name], err = json.Marshal(entry); err != nil {
				return nil, fmt.Errorf("encode %s: %w", key, err)
			}
		}
	}
	return encoded, nil
}

// replica is one of the store's two files. It is open only while it is read or written, so an idle agent maps nothing.
type replica struct {
	path    string
	current bool // it has the last save
}

func (r *replica) isStale() bool { return !r.current }

func (r *replica) read() (*snapshot, error) {
	read, counted, values := &snapshot{entries: map[Key]*Entry{}}, header{}, encodedEntries{}
	err := withDatabase(r.path, true, func(tx *bbolt.Tx) error {
		root := tx.Bucket(rootBucket)
		if root == nil || json.Unmarshal(root.Get(headerKey), &read.header) != nil {
			return versioned.ErrDamaged
		}
		if read.Version > formatVersion {
			return versioned.ErrNewer
		}
		return root.ForEachBucket(func(name []byte) error {
			values[string(name)] = append([]byte{}, root.Bucket(name).Get(entryKey)...)
			counted.count(name, values[string(name)], 1)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	if counted.Entries != read.Entries || counted.Entries > 0 && string(counted.Digest) != string(read.Digest) {
		return nil, versioned.ErrDamaged
	}
	for name, value := range values {
		kindName, _, _ := strings.Cut(name, "/")
		if kinds.Named(kindName) == nil {
			return nil, versioned.ErrNewer
		}
		entry := &Entry{Object: kinds.Named(kindName).New()}
		if err := json.Unmarshal(value, entry); err != nil {
			return nil, fmt.Errorf("decode %s: %w", name, err)
		}
		read.entries[kinds.KeyOf(entry.Object)] = entry
	}
	return read, nil
}

// apply writes the changes that follow the replica's last save. If it finds damage, the replica becomes stale.
func (r *replica) apply(changes encodedEntries, next header, keepReserve bool) error {
	err := withDatabase(r.path, false, func(tx *bbolt.Tx) error {
		var last header
		if root := tx.Bucket(rootBucket); root == nil || json.Unmarshal(root.Get(headerKey), &last) != nil || last.Sequence+1 != next.Sequence {
			return versioned.ErrDamaged
		}
		next.Entries, next.Digest = last.Entries, last.Digest
		return write(tx, changes, next, keepReserve)
	})
	r.current = !errors.Is(err, versioned.ErrDamaged)
	return err
}

// replace makes the replica anew, in one step.
func (r *replica) replace(entries encodedEntries, next header) error {
	unfinished := r.path + ".new"
	defer os.Remove(unfinished)
	if err := errors.Join(durable.MakeFolder(filepath.Dir(r.path)), os.RemoveAll(unfinished)); err != nil {
		return err
	}
	if err := withDatabase(unfinished, false, func(tx *bbolt.Tx) error { return write(tx, entries, next, true) }); err != nil {
		return err
	}
	return durable.Rename(unfinished, r.path)
}

func write(tx *bbolt.Tx, changes encodedEntries, next header, keepReserve bool) error {
	root, err := tx.CreateBucketIfNotExists(rootBucket)
	if err != nil {
		return err
	}
	var added int
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		name, value := []byte(key), changes[key]
		if old := root.Bucket(name); old != nil {
			next.count(name, old.Get(entryKey), -1)
			if err := root.DeleteBucket(name); err != nil {
				return err
			}
		}
		if value == nil {
			continue
		}
		bucket, err := root.CreateBucket(name)
		if err == nil {
			err = bucket.Put(entryKey, value)
		}
		if err != nil {
			return err
		}
		next.count(name, value, 1)
		added += len(value) + os.Getpagesize()
	}
	if added > 0 && keepReserve {
		if err := allocate(tx.DB().Path(), tx.Size()+int64(added+baseReserve+next.Entries*reservePerEntry)); err != nil {
			return err
		}
	}
	encoded, err := json.Marshal(next)
	if err != nil {
		return err
	}
	return root.Put(headerKey, encoded)
}

// allocate gives a file room for at least a size, where the file system can do that. The file grows in steps.
func allocate(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() >= size {
		return err
	}
	if err := unix.Fallocate(int(file.Fd()), 0, 0, size+baseReserve/4); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return &os.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// withDatabase runs one transaction. bbolt trusts its file: a damaged one makes it panic, or read beyond what is mapped.
func withDatabase(path string, readOnly bool, use func(*bbolt.Tx) error) (err error) {
	var file *os.File
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // a mapping that is left would keep the lock
			_ = file.Close()
			err = fmt.Errorf("%w: %v", versioned.ErrDamaged, cause)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, NoGrowSync: true, OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, flag, mode)
		return file, err
	}})
	if _, fromKernel := errors.AsType[unix.Errno](err); err != nil && !fromKernel {
		return fmt.Errorf("%w: %w", versioned.ErrDamaged, err)
	} else if err != nil {
		return err
	}
	if readOnly {
		err = db.View(use)
	} else {
		err = db.Update(use)
	}
	return errors.Join(err, db.Close())
}
