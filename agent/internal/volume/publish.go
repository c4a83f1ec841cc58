package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The kubelet's layout, which programs that reload their configuration know and watch:
//
//	..2026_01_02_15_04_05.123/app.conf
//	..data -> ..2026_01_02_15_04_05.123
//	app.conf -> ..data/app.conf
const (
	reservedPrefix = ".."
	dataLink       = "..data"
	stagedLink     = "..data_tmp"
)

// content is a volume's files, by clean relative path.
type content map[string]file

type file struct {
	data []byte
	mode fs.FileMode
	user int
}

// publish makes dir hold this content. Readers see all of the old version or all of the new, and nothing is written
// if they are the same.
func (c content) publish(dir string, group int) error {
	dirMode := uint32(0o755)
	if group != unchanged {
		dirMode |= unix.S_ISGID // which hands the group down to all that is made inside
	}
	if err := makeDir(dir, dirMode, group); err != nil {
		return err
	}
	version, err := os.Readlink(filepath.Join(dir, dataLink))
	if err != nil || !c.isIn(filepath.Join(dir, version)) {
		version = time.Now().UTC().Format("..2006_01_02_15_04_05.000000000")
		if err := c.write(filepath.Join(dir, version), dirMode, group); err != nil {
			return errors.Join(err, removeTree(filepath.Join(dir, version)))
		}
		if err := swapDataLink(dir, version); err != nil {
			return err
		}
	}
	return c.tidy(dir, version)
}

func (c content) isIn(dir string) bool {
	root := os.DirFS(dir)
	same := 0
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(root, path)
		if want, ok := c[path]; !ok || !bytes.Equal(data, want.data) {
			return errors.New("differs")
		}
		same++
		return err
	})
	return err == nil && same == len(c)
}

func (c content) write(dir string, dirMode uint32, group int) error {
	if err := makeDir(dir, dirMode, group); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for path, f := range c {
		if group != unchanged {
			f.mode |= groupReadOnlyBits
		}
		if err := makeFolders(root, filepath.Dir(path)); err != nil {
			return err
		}
		if err := root.WriteFile(path, f.data, 0o600); err != nil {
			return err
		}
		if err := errors.Join(root.Chown(path, f.user, group), root.Chmod(path, f.mode)); err != nil {
			return err
		}
	}
	return nil
}

func swapDataLink(dir, version string) error {
	staged := filepath.Join(dir, stagedLink)
	if err := removeTree(staged); err != nil {
		return err
	}
	if err := os.Symlink(version, staged); err != nil {
		return err
	}
	return os.Rename(staged, filepath.Join(dir, dataLink))
}

// tidy links the content's top-level names, and removes other links and versions. Mount points of nested volumes stay.
func (c content) tidy(dir, version string) error {
	wanted := map[string]bool{}
	for path := range c {
		name, _, _ := strings.Cut(path, "/")
		wanted[name] = true
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var stale []string
	for _, entry := range entries {
		switch name := entry.Name(); {
		case wanted[name] || name == dataLink || name == version:
			delete(wanted, name)
		case entry.Type() == fs.ModeSymlink || strings.HasPrefix(name, reservedPrefix):
			stale = append(stale, name)
		}
	}
	var errs []error
	for name := range wanted {
		errs = append(errs, os.Symlink(filepath.Join(dataLink, name), filepath.Join(dir, name)))
	}
	for _, name := range stale {
		errs = append(errs, removeTree(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}
