package dirs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func putFile(t *testing.T, dir, name string) {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestDirectoryWithSomebodyElsesFoldersIsNotTaken(t *testing.T) {
	for file, taken := range map[string]bool{
		"notes.txt": true, "images/app.tar": true, "lost+found/12": true,
		"containerd/meta.db": false, "workloads/web.yaml": false,
	} {
		dir := t.TempDir()
		putFile(t, dir, file)
		err := Take(dir, []string{filepath.Join(dir, "images")})
		if (err == nil) != taken || err != nil && !strings.Contains(err.Error(), "holds "+filepath.Dir(file)) {
			t.Errorf("a directory with %s gives %v", file, err)
		}
	}
}

func TestDirectoryStaysMiniletsWhileItHoldsClaims(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	if err := Take(dir, nil); err != nil {
		t.Fatal(err)
	}
	putFile(t, dir, "claims/default/db/data")
	Release(dir, nil)
	if err := Take(dir, nil); err != nil {
		t.Fatal(err)
	}
	if err := os.RemoveAll(filepath.Join(dir, "claims")); err != nil {
		t.Fatal(err)
	}
	Release(dir, nil)
	if left, err := os.ReadDir(dir); !os.IsNotExist(err) {
		t.Errorf("the directory is left, with %v", left)
	}
}
