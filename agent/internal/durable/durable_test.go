package durable

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
)

func TestRepeatedFailureReadsTheSame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "record")
	if first, second := Write(path, nil), Write(path, nil); first == nil || first.Error() != second.Error() {
		t.Errorf("two writes in a missing folder gave %v and %v", first, second)
	}
}

func TestWriteLeavesOnlyTheNewContentForItsOwnerAlone(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "record")
	if err := errors.Join(Write(path, []byte("the first")), Write(path, []byte("second"))); err != nil {
		t.Fatal(err)
	}
	content, readErr := os.ReadFile(path)
	info, statErr := os.Stat(path)
	entries, listErr := os.ReadDir(dir)
	if err := errors.Join(readErr, statErr, listErr); err != nil {
		t.Fatal(err)
	}
	if string(content) != "second" || info.Mode() != 0o600 || len(entries) != 1 {
		t.Errorf("got %q with mode %v, among %v", content, info.Mode(), entries)
	}
}

func TestPurgeTakesAnInterruptedWriteAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "node.json")
	interrupted, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir))
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(interrupted.File.Close(), Write(path, nil), Write(filepath.Join(dir, ".node.json.swp"), nil), Purge(path), Purge(path)); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) != 1 || left[0].Name() != ".node.json.swp" {
		t.Errorf("left: %v, %v", left, err)
	}
}
