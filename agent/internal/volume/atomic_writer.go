package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The kubelet's layout, which programs that reload their configuration know and watch:
//
//	..2026_01_02_15_04_05.123/app.conf
//	..data -> ..2026_01_02_15_04_05.123
//	app.conf -> ..data/app.conf
//
// The kernel drops a container's mount when its mount point is deleted, so none may lie in a version. The folders that
// lead to one are real, and hold links of their own:
//
//	conf/mounted/
//	conf/app.conf -> ../..data/conf/app.conf
const (
	reservedPrefix = ".."
	dataLink       = "..data"
	stagedLink     = "..data_tmp"
)

// readerGrace is how long a replaced version stays. An open that has followed ..data just before the swap still needs it.
const readerGrace = time.Second

// content is a volume's files, by clean relative path.
type content map[string]file

type file struct {
	data []byte
	mode fs.FileMode
	user int
}

// publish makes dir hold this content. Readers see all of the old version or all of the new, and nothing is written
// if they are the same. The paths in nested are left free for mount points.
func (c content) publish(dir string, group int, nested []string) error {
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
	return tidy(dir, version, ".", slices.Collect(maps.Keys(c)), nested)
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

// tidy links the names in one real folder of the volume in dir, and removes other links and versions. Mount points stay.
// The paths in files and nested are relative to that folder.
func tidy(dir, version, folder string, files, nested []string) error {
	here := filepath.Join(dir, folder)
	entries, err := os.ReadDir(here)
	if err != nil {
		return err
	}
	filesIn, nestedIn := byFirstName(files), byFirstName(nested)
	unlinked := maps.Clone(filesIn)
	maps.DeleteFunc(unlinked, func(name string, _ []string) bool { _, taken := nestedIn[name]; return taken })
	var stale []string
	for _, entry := range entries {
		name := entry.Name()
		switch _, wanted := unlinked[name]; {
		case wanted || folder == "." && (name == dataLink || name == version):
			delete(unlinked, name)
		case entry.Type() == fs.ModeSymlink:
			stale = append(stale, name)
		case folder == "." && strings.HasPrefix(name, reservedPrefix):
			time.AfterFunc(readerGrace, func() { _ = removeTree(filepath.Join(here, name)) }) // or else at the next update
		}
	}
	target, err := filepath.Rel(folder, filepath.Join(dataLink, folder))
	errs := []error{err}
	for name := range unlinked {
		errs = append(errs, os.Symlink(filepath.Join(target, name), filepath.Join(here, name)))
	}
	for _, name := range stale {
		errs = append(errs, removeTree(filepath.Join(here, name)))
	}
	for name, deeper := range nestedIn {
		if len(deeper) > 0 {
			errs = append(errs, makeFolderLike(here, name), tidy(dir, version, filepath.Join(folder, name), filesIn[name], deeper))
		}
	}
	return errors.Join(errs...)
}

// byFirstName groups paths by their first name. Each group has what is left of those that go further.
func byFirstName(paths []string) map[string][]string {
	groups := map[string][]string{}
	for _, path := range paths {
		name, rest, deeper := strings.Cut(path, "/")
		group := groups[name]
		if deeper {
			group = append(group, rest)
		}
		groups[name] = group
	}
	return groups
}

// makeFolderLike makes a folder in parent, with its mode.
func makeFolderLike(parent, name string) error {
	root, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer root.Close()
	return makeFolders(root, name)
}
