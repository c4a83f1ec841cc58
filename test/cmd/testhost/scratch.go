package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// scratch is the folder that holds a host's files and the list of its cgroups. It lies in /var/lib,
// so the scratch of a nested host lies within its parent's. The host's mounts never show in it.
type scratch string

const scratchPattern = "/var/lib/testhost-*"

// newScratch makes a folder that is in use for as long as lock is open.
func newScratch() (dir scratch, lock *os.File, err error) {
	path, err := os.MkdirTemp(filepath.Split(scratchPattern))
	if err != nil {
		return "", nil, err
	}
	lock, err = scratch(path).lock()
	return scratch(path), lock, err
}

func (s scratch) path(name string) string { return filepath.Join(string(s), name) }

func (s scratch) lock() (*os.File, error) {
	dir, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func (s scratch) recordCgroups(paths []string) error {
	return os.WriteFile(s.path("cgroups"), []byte(strings.Join(paths, "\n")), 0o600)
}

func (s scratch) cgroups() []string {
	list, _ := os.ReadFile(s.path("cgroups")) // No list, no cgroups.
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == '\n' })
}

func (s scratch) remove() error {
	for _, path := range s.cgroups() {
		if err := removeCgroup(path); err != nil {
			return err
		}
	}
	return os.RemoveAll(string(s))
}

// removeAbandoned finishes for hosts whose testhost got SIGKILL. What fails is tried again next time.
func removeAbandoned() {
	paths, _ := filepath.Glob(scratchPattern)
	for _, path := range paths {
		dir := scratch(path)
		if len(dir.cgroups()) == 0 {
			continue // Its owner may be about to lock it.
		}
		if lock, err := dir.lock(); err == nil {
			_ = dir.remove()
			lock.Close()
		}
	}
}
