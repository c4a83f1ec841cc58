package writable

import (
	"context"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func TestCheckLeavesNoTraceAndTakesAFolderThatIsYetToBeMade(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, dir + "/not/yet"} {
		if err := Check(path); err != nil {
			t.Error(err)
		}
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left: %v, %v", left, err)
	}
}

func TestWatcherWritesOnlyWithAReason(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var writes, reports atomic.Int32
		var failing, faulty atomic.Bool
		w := NewWatcher(Config{
			Dirs:   []string{dir},
			Report: func(fault error) { reports.Add(1); faulty.Store(fault != nil) },
		})
		w.check = func(string) error {
			if failing.Load() {
				return unix.EIO
			}
			writes.Add(1)
			return nil
		}
		busy := make(chan struct{}, 1)
		go w.Run(t.Context(), busy)
		expect := func(when string, wantWrites, wantReports int32, wantFault bool) {
			t.Helper()
			if writes.Load() != wantWrites || reports.Load() != wantReports || faulty.Load() != wantFault {
				t.Errorf("%s: %d writes, %d reports, fault: %t", when, writes.Load(), reports.Load(), faulty.Load())
			}
		}
		const aWhile = 20*period + time.Second

		time.Sleep(aWhile)
		expect("idle", 0, 0, false)
		failing.Store(true)
		busy <- struct{}{}
		time.Sleep(aWhile)
		expect("after a failure that shows no sign", 0, 1, true)
		failing.Store(false)
		time.Sleep(aWhile)
		expect("mended, and idle again", 1, 2, false)
		failing.Store(true)
		w.Recheck()
		expect("when Recheck returns", 1, 3, true)
	})
}

func TestFolderIsWatchedOnceItsPlaceIsKnown(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var faulty atomic.Bool
		w := NewWatcher(Config{Report: func(fault error) { faulty.Store(fault != nil) }})
		w.check = func(string) error { return unix.EROFS }
		go w.Run(t.Context(), nil)
		asked := 0
		w.AddWhenKnown(t.Context(), func(context.Context) (string, error) {
			if asked++; asked < 3 {
				return "", unix.ECONNREFUSED
			}
			return dir, nil
		})
		if synctest.Wait(); asked != 3 || !faulty.Load() {
			t.Errorf("asked %d times, fault: %t", asked, faulty.Load())
		}
	})
}
