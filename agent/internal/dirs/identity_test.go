package dirs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestVerifyTellsAMissingStateFromDamageAndFromAFirstStart(t *testing.T) {
	overwrite := func(content string) func(*Layout) error {
		return func(l *Layout) error {
			return os.WriteFile(filepath.Join(l.StateDir, identityFile), []byte(content), 0o600)
		}
	}
	const firstFormat = `{"version":1,"stateDir":"STATE","id":"a","mounts":[{"path":"STATE/claims","mountPoint":"/no/such/disk","inode":2}]}`
	for name, test := range map[string]struct {
		change       func(*Layout) error
		sameAsRunDir bool
		fault        string
	}{
		"a restart":         {func(*Layout) error { return nil }, true, ""},
		"a reboot":          {func(l *Layout) error { return os.RemoveAll(l.RunDir) }, false, ""},
		"a reset":           {func(l *Layout) error { return errors.Join(l.Forget(), os.RemoveAll(l.StateDir)) }, false, ""},
		"another state-dir": {func(l *Layout) error { l.StateDir += "-new"; return nil }, false, ""},
		"a moved state": {func(l *Layout) error {
			l.StateDir += "-new"
			return os.Rename(l.StateDir[:len(l.StateDir)-4], l.StateDir)
		}, true, ""},
		"an empty file":   {overwrite(""), false, ""},
		"a cut file":      {overwrite(`{"version":1,"sta`), false, ""},
		"a later release": {overwrite(`{"version":2}`), false, "has version 2"},
		"no state":        {func(l *Layout) error { return os.RemoveAll(l.StateDir) }, false, "state is missing"},
		"no claims disk": {
			func(l *Layout) error { return overwrite(strings.ReplaceAll(firstFormat, "STATE", l.StateDir))(l) },
			false, "/no/such/disk is not mounted",
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			l := Layout{dir + "/state", dir + "/run", dir + "/logs"}
			must(t, errors.Join(Take(l.StateDir, nil), Take(l.RunDir, nil), l.remember(), test.change(&l)))
			same, err := l.Verify(false)
			if same != test.sameAsRunDir || (err == nil) != (test.fault == "") || err != nil && !strings.Contains(err.Error(), test.fault) {
				t.Errorf("got %v, %v; want %v, %q", same, err, test.sameAsRunDir, test.fault)
			}
		})
	}
}

func TestAFormerLogDirectoryDoesNotStopAStartAfterAReset(t *testing.T) {
	first := Layout{StateDir: t.TempDir(), RunDir: t.TempDir(), LogDir: t.TempDir()}
	second := first
	second.LogDir = t.TempDir()
	for _, step := range []func() error{first.remember, second.remember, second.Forget} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}
	if left, _ := os.ReadDir(first.LogDir); len(left) > 0 {
		t.Errorf("the first log directory still has %v", left)
	}
	if _, err := first.Verify(false); err != nil {
		t.Error(err)
	}
}
