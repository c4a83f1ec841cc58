package logs

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// A rotatingLog is one run's log: a chain of segments, numbered upward from 1. The last is the file
// ATTEMPT.log, and takes its number as a suffix when the next one begins.
//
// It has one writer, which may read the fields without the lock, and any number of readers.
type rotatingLog struct {
	path     string
	maxSize  int64
	maxFiles int

	mu            sync.Mutex
	file          *os.File // nil in a log that is only read
	first, latest int
	size          int64         // of the latest segment, which has only whole records up to there
	grown         chan struct{} // closed at the next change; nil while nobody waits
}

// findLog looks at a log on disk, for reading.
func findLog(path string) (*rotatingLog, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	l := &rotatingLog{path: path, first: math.MaxInt, latest: 1, size: info.Size()}
	for _, entry := range entries {
		suffix, rotated := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if segment, err := strconv.Atoi(suffix); rotated && err == nil {
			l.first, l.latest = min(l.first, segment), max(l.latest, segment+1)
		}
	}
	l.first = min(l.first, l.latest)
	return l, nil
}

func openLog(path string, maxSize int64, maxFiles int) (*rotatingLog, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { // The kubelet's mode, which log shippers expect.
		return nil, err
	}
	file, err := createSegment(path)
	if err != nil {
		return nil, err
	}
	l, err := findLog(path)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	l.file, l.maxSize, l.maxFiles = file, maxSize, maxFiles
	return l, nil
}

func createSegment(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o640) // The kubelet's mode.
}

func (l *rotatingLog) rotatedPath(segment int) string {
	return l.path + "." + strconv.Itoa(segment)
}

// capacity is the most that a log keeps. A file exceeds maxSize only with a single record.
func capacity(maxSize int64, maxFiles int) int64 {
	return min(max(maxSize, blockSize), math.MaxInt64/int64(maxFiles)) * int64(maxFiles)
}

func (l *rotatingLog) capacity() int64 { return capacity(l.maxSize, l.maxFiles) }

func (l *rotatingLog) fits(n int) bool {
	return l.size+int64(n) <= l.maxSize
}

// append adds all of records or, on a full disk, none.
func (l *rotatingLog) append(records []byte) error {
	written, err := l.file.Write(records)
	if written == 0 {
		return err
	}
	end, seekErr := l.file.Seek(0, io.SeekCurrent) // Not counted, as an operator may have emptied the file.
	if seekErr != nil {
		return seekErr
	}
	if err != nil {
		return errors.Join(err, l.truncate(end-int64(written)))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.size = end
	l.notify()
	return nil
}

func (l *rotatingLog) truncate(size int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.size = size
	return l.file.Truncate(size)
}

// makeRoom deletes the files now that copying a backlog would delete later, so that the log and its
// spools share one limit.
func (l *rotatingLog) makeRoom(backlog int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	rotations := min(backlog/max(l.maxSize, blockSize), int64(l.maxFiles-1))
	return l.keepFiles(l.maxFiles - int(rotations))
}

// keepFiles deletes the oldest files beyond count, which includes the current one. The caller holds l.mu.
func (l *rotatingLog) keepFiles(count int) error {
	for ; l.latest-l.first >= count; l.first++ {
		if err := os.Remove(l.rotatedPath(l.first)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// rotate deletes before it creates, so the count of files holds at every moment.
func (l *rotatingLog) rotate() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.keepFiles(l.maxFiles - 1); err != nil {
		return err
	}
	if err := os.Rename(l.path, l.rotatedPath(l.latest)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := createSegment(l.path)
	if err != nil {
		return errors.Join(err, os.Rename(l.rotatedPath(l.latest), l.path))
	}
	full := l.file
	l.file, l.size = file, 0
	l.latest++
	l.notify()
	return full.Close()
}

func (l *rotatingLog) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.file.Close()
	l.file = nil
	l.notify()
	return err
}

func (l *rotatingLog) notify() {
	if l.grown != nil {
		close(l.grown)
		l.grown = nil
	}
}

// A position lies between two records.
type position struct {
	segment int
	offset  int64
}

// end returns where the log ends now, and a channel that is closed when that changes: nil if it never will.
func (l *rotatingLog) end() (position, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.grown == nil && l.file != nil {
		l.grown = make(chan struct{})
	}
	return position{l.latest, l.size}, l.grown
}

func (l *rotatingLog) oldestSegment() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first
}

// readSegment lets read have a segment's file and its size, as far as it lies before end. It passes
// over a segment that has been deleted.
func (l *rotatingLog) readSegment(segment int, end position, read func(file *os.File, size int64) error) error {
	l.mu.Lock()
	path := l.path
	if segment < l.latest {
		path = l.rotatedPath(segment)
	}
	file, err := os.Open(path)
	l.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if segment == end.segment {
		return read(file, min(info.Size(), end.offset))
	}
	return read(file, info.Size())
}
