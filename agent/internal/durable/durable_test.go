package durable

import (
	"path/filepath"
	"testing"
)

func TestRepeatedFailureReadsTheSame(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "record")
	if first, second := Write(path, nil), Write(path, nil); first == nil || first.Error() != second.Error() {
		t.Errorf("two writes in a missing folder gave %v and %v", first, second)
	}
}
