package store

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A copy that has missed a write would pass for the truth if the other were damaged, and bring deleted objects back.
func TestACopyThatMissesAWriteIsRemovedUntilItCanBeMadeAnew(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		s, missed := open(t, dir), replicasIn(dir)[1]
		put(t, s, API, configMap("deleted", "1"))
		outdated, err := os.ReadFile(missed.path)
		must(t, err)
		put(t, s, API, configMap("kept", "1"))
		// The copy is a save behind, so it has to be made anew, and a name too long for a file keeps it from that.
		must(t, os.WriteFile(missed.path, outdated, 0))
		long := missed.path + strings.Repeat("x", syscall.NAME_MAX-len("objects.copy.db"))
		must(t, os.Rename(missed.path, long))
		moveCopy(s, long)

		remove(t, s, API, configMap("deleted", ""))
		if _, err := os.Stat(long); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the copy that has the deleted object is still there: %v", err)
		}

		moveCopy(s, missed.path)
		time.Sleep(retryPeriod + time.Second)
		saved, err := missed.read()
		if must(t, err); len(saved.entries) != 1 || saved.Sequence != 3 {
			t.Errorf("with no further write, the copy has come back as save %d with %v", saved.Sequence, saved.entries)
		}
	})
}

func moveCopy(s *Store, path string) {
	s.saver.saving.Lock()
	defer s.saver.saving.Unlock()
	s.saver.replicas[1].path = path
}

func TestAPassingReadErrorFailsTheStartAndOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	put(t, s, API, configMap("precious", "1"))
	want := contents(t, s)
	s.Close()

	restore := forbidNewFiles(t)
	_, err := Open(Config{StateDir: dir, Log: slog.New(slog.DiscardHandler)})
	restore()
	if !errors.Is(err, syscall.EMFILE) || !strings.Contains(err.Error(), folderIn(dir)) {
		t.Errorf("with no file descriptor to spare, Open gave %v", err)
	}
	if s = open(t, dir); contents(t, s) != want || s.Lost() {
		t.Errorf("once the error has passed, the store is lost: %v, and has %s", s.Lost(), contents(t, s))
	}
}

// forbidNewFiles affects the whole process, so its test must not be parallel.
func forbidNewFiles(t *testing.T) (restore func()) {
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	return func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
}

// oldFiles is the state of an earlier release, with one object.
type oldFiles struct{ retired bool }

func (f *oldFiles) Status() (LegacyStatus, error) {
	if f.retired {
		return LegacyRetired, nil
	}
	return LegacyInForce, nil
}

func (*oldFiles) Import(tx *Tx, _ func(string)) error {
	return tx.Put(Directory, configMap("imported", "1"))
}

func (f *oldFiles) Retire() error { f.retired = true; return nil }

func TestImportedStateIsSavedAndRetiredThoughNothingWritesToIt(t *testing.T) {
	dir, files := t.TempDir(), &oldFiles{}
	synctest.Test(t, func(t *testing.T) {
		config := Config{StateDir: dir, Legacy: files, Log: slog.New(slog.DiscardHandler)}
		first, err := Open(config)
		must(t, err)
		defer first.Close()
		time.Sleep(2 * saveDelay)
		if synctest.Wait(); !files.retired {
			t.Fatal("the old files are still in force")
		}
		next, err := Open(config) // as after a kill: the first has not been closed
		must(t, err)
		defer next.Close()
		if _, saved := next.ConfigMaps.Get("default", "imported"); !saved || contents(t, next) != contents(t, first) || next.Lost() {
			t.Errorf("imported %s, and saved %s", contents(t, first), contents(t, next))
		}
	})
}

// A controller saves its state before it acts. If that is what was imported, a disk that takes no write must not stop it.
func TestAnUpdateThatChangesNothingSucceedsWhileImportedStateCannotBeSaved(t *testing.T) {
	dir, files := t.TempDir(), &oldFiles{}
	must(t, os.WriteFile(folderIn(dir), nil, 0o600)) // in the folder's way
	s, err := Open(Config{StateDir: dir, Legacy: files, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer s.Close()
	update := func(value string) error {
		return s.Update(func(tx *Tx) error { return tx.Put(Directory, configMap("imported", value)) })
	}
	if err := update("1"); err != nil {
		t.Errorf("the same object: %v", err)
	}
	if err := update("2"); err == nil || files.retired {
		t.Errorf("an edit gave %v, and the old files are retired: %v", err, files.retired)
	}
}
