package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/podenv"
)

func subPathError(spec *v1.VolumeMount, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("subPath %q: %w", cmp.Or(spec.SubPathExpr, spec.SubPath), err)
}

func subPath(spec *v1.VolumeMount, env []string) (path string, err error) {
	path = spec.SubPath
	if spec.SubPathExpr != "" {
		if path, err = podenv.SubPath(spec.SubPathExpr, env); err != nil {
			return "", err
		}
	}
	if filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") {
		return "", errors.New(`must be relative, and must not contain ".."`)
	}
	return filepath.Clean(path), nil
}

func makeWay(path string) error {
	if err := removeTree(path); err != nil {
		return err
	}
	return os.MkdirAll(filepath.Dir(path), 0o700)
}

// snapshotPath gives a path of the volume with content in dir a second set of links, which no update removes. Only
// minilet writes to such a volume. What the nested mounts cover is left out, since it may not suit them as a mount point.
func snapshotPath(dir, path, snapshot string, nested []string) error {
	if err := makeWay(snapshot); err != nil {
		return err
	}
	if !strings.HasPrefix(path, reservedPrefix) {
		dir = filepath.Join(dir, dataLink) // past the mount points of nested volumes
	}
	top, err := filepath.EvalSymlinks(filepath.Join(dir, path))
	if errors.Is(err, fs.ErrNotExist) {
		// An empty folder, as from the kubelet; but not in the volume, where it would stand in the way of a later key.
		return os.Mkdir(snapshot, 0o755)
	}
	if err == nil {
		err = filepath.WalkDir(top, func(from string, entry fs.DirEntry, err error) error {
			inside := strings.TrimPrefix(from, top)
			to := snapshot + inside
			switch {
			case err != nil:
				return err
			case from != top && isCovered(inside[1:], entry, nested):
				return nil
			case !entry.IsDir():
				return os.Link(from, to)
			}
			var stat unix.Stat_t
			if err := unix.Stat(from, &stat); err != nil {
				return err
			}
			return makeDir(to, stat.Mode&^unix.S_IFMT, int(stat.Gid))
		})
	}
	if err != nil {
		return withoutPath(err)
	}
	return nil
}

// isCovered says whether an entry lies on or below a nested mount's path, or is a file where that path needs a folder.
func isCovered(path string, entry fs.DirEntry, nested []string) bool {
	return slices.ContainsFunc(nested, func(point string) bool {
		return strings.HasPrefix(path+"/", point+"/") || !entry.IsDir() && strings.HasPrefix(point, path+"/")
	})
}

// pinPath binds a path of the volume in dir onto pin. Containers can change the volume at any moment, so the path is
// resolved once, to a descriptor, and that is what is bound; the OCI runtime is given only the pin.
func pinPath(dir, path, pin string) error {
	if err := makeWay(pin); err != nil {
		return err
	}
	target, err := openInside(dir, path)
	if err != nil {
		return withoutPath(err)
	}
	defer target.Close()

	info, err := target.Stat()
	if err != nil {
		return withoutPath(err)
	}
	if info.IsDir() {
		err = os.Mkdir(pin, 0o700)
	} else {
		err = os.WriteFile(pin, nil, 0o600)
	}
	if err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(descriptorPath(int(target.Fd())), pin, "", unix.MS_BIND, ""))
}

// openInside opens a handle on a path in dir, which it makes a folder first if it is missing.
func openInside(dir, path string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// os.Root refuses a path that leads out, but cannot give a handle on just any kind of file. pathrs can, and holds a
	// symlink that is swapped in after this check inside dir.
	if _, err = root.Stat(path); errors.Is(err, fs.ErrNotExist) {
		err = makeFolders(root, path)
	}
	if err != nil {
		return nil, err
	}
	return pathrs.OpenInRoot(dir, path)
}

// makeFolders makes what is missing of a path, with the mode of root's own folder whatever the umask.
func makeFolders(root *os.Root, path string) error {
	top, err := root.Stat(".")
	if err != nil {
		return err
	}
	made := ""
	for name := range strings.SplitSeq(path, "/") {
		made = filepath.Join(made, name)
		err := root.Mkdir(made, top.Mode().Perm())
		if err == nil {
			err = root.Chmod(made, top.Mode())
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// withoutPath is an error's cause alone: an expanded subPathExpr may hold a Secret's value.
func withoutPath(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return errors.New("it leads out of the volume")
}
