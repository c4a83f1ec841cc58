package dirs

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/mounttable"
)

// A mountedFolder says on which mount a folder lies.
type mountedFolder struct {
	Path       string `json:"path"`
	MountPoint string `json:"mountPoint"`
	Inode      uint64 `json:"inode"`
}

// unmounted is false for a folder that has only lost a bind mount of itself.
func (f mountedFolder) unmounted() bool {
	if idOf(f.Path).inode == f.Inode {
		return false
	}
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(f.MountPoint))
	return err == nil && len(mounts) == 0
}

// dataFolders are the state directory, and then those folders in it that users give a disk of their own.
func (l Layout) dataFolders() []string {
	return []string{l.StateDir, filepath.Join(l.StateDir, "claims"), filepath.Join(l.StateDir, "volumes")}
}

// mountedFolders has the state directory, and then the data folders that lie on another mount.
func (l Layout) mountedFolders() ([]mountedFolder, error) {
	var folders []mountedFolder
	for _, path := range l.dataFolders() {
		point, err := mountPointOf(path)
		switch {
		case path != l.StateDir && os.IsNotExist(err):
		case err != nil:
			return nil, err
		case path == l.StateDir || point != folders[0].MountPoint:
			folders = append(folders, mountedFolder{path, point, idOf(path).inode})
		}
	}
	return folders, nil
}

func mountPointOf(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	mounts, err := mountinfo.GetMounts(nil)
	point := "/"
	for _, mount := range mounts {
		if within(mount.Mountpoint, resolved) && len(mount.Mountpoint) > len(point) {
			point = mount.Mountpoint
		}
	}
	return point, err
}

// StateInMemory says whether the state directory is, or would be made, on a tmpfs, where a reboot is meant to empty it.
func (l Layout) StateInMemory() bool {
	var stat unix.Statfs_t
	for dir := l.StateDir; unix.Statfs(dir, &stat) != nil && dir != "/"; {
		dir = filepath.Dir(dir)
	}
	return stat.Type == unix.TMPFS_MAGIC
}

// A fileID tells folders apart for as long as they are mounted. It is zero for one that cannot be reached.
type fileID struct{ device, inode uint64 }

func idOf(path string) fileID {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return fileID{}
	}
	return fileID{stat.Dev, stat.Ino}
}

func (l Layout) dataFolderIDs() (ids []fileID) {
	for _, path := range l.dataFolders() {
		ids = append(ids, idOf(path))
	}
	return ids
}

// Watch remembers the state directory, and returns a task that follows the host's mounts until its context ends. The
// task fails with ErrStateMissing as soon as the state, or a disk in it, is unmounted or covered.
func (l Layout) Watch(log *slog.Logger) func(context.Context) error {
	remember := func() {
		if err := l.remember(); err != nil {
			log.Warn("The next start may not notice if the state's disk is not mounted", "error", err)
		}
	}
	before := l.dataFolderIDs()
	remember()
	return func(ctx context.Context) error {
		return mounttable.Watch(ctx, func() error {
			now := l.dataFolderIDs()
			switch _, err := os.Stat(l.StateDir); {
			case slices.Equal(now, before):
				return nil
			case err != nil && !os.IsNotExist(err):
				return nil // A disk that has failed is still there, and makes the node not ready.
			case now[0] != before[0]:
				return fmt.Errorf("%w: %s was unmounted or covered while in use", ErrStateMissing, l.StateDir)
			}
			before = now
			_, err := l.Verify(true)
			if err == nil {
				remember()
			}
			return err
		})
	}
}
