package agent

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
		err := Config{StateDir: dir, ImageDir: filepath.Join(dir, "images")}.takeDirectory(dir)
		if (err == nil) != taken || err != nil && !strings.Contains(err.Error(), "holds "+filepath.Dir(file)) {
			t.Errorf("a directory with %s gives %v", file, err)
		}
	}
}

func TestDirectoryStaysMiniletsWhileItHoldsClaims(t *testing.T) {
	c := Config{StateDir: filepath.Join(t.TempDir(), "state")}
	if err := c.takeDirectory(c.StateDir); err != nil {
		t.Fatal(err)
	}
	putFile(t, c.StateDir, "claims/default/db/data")
	c.releaseDirectory(c.StateDir)
	if err := c.takeDirectory(c.StateDir); err != nil {
		t.Fatal(err)
	}
	if err := os.RemoveAll(filepath.Join(c.StateDir, "claims")); err != nil {
		t.Fatal(err)
	}
	c.releaseDirectory(c.StateDir)
	if left, err := os.ReadDir(c.StateDir); !os.IsNotExist(err) {
		t.Errorf("the directory is left, with %v", left)
	}
}
