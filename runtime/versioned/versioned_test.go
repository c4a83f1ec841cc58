package versioned

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadTellsMissingFromDamagedFromNewer(t *testing.T) {
	type record struct{ Name, Key string }
	path := filepath.Join(t.TempDir(), "record.json")
	if _, err := Read[record](path, 1); !errors.Is(err, fs.ErrNotExist) || !Lost(err) {
		t.Errorf("a missing file: %v", err)
	}
	for content, want := range map[string]error{
		`{"version":1,"name":"a"}`:         nil,
		``:                                 ErrDamaged,
		`{"version":1,"name":"a`:           ErrDamaged,
		`{"name":"a"}`:                     ErrDamaged,
		`{"version":1,"name":"a","key":7}`: ErrDamaged,
		`{"version":2,"name":"a"}`:         ErrNewer,
		`{"version":2,"name":["a"]}`:       ErrNewer,
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Read[record](path, 1)
		if !errors.Is(err, want) || (got.Name == "a") != (want == nil) || Lost(err) != errors.Is(want, ErrDamaged) || err != nil && !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %+v, %v; want %v", content, got, err, want)
		}
	}
}
