// Package writable tells whether the disks under some folders still take writes. A full disk counts as one that does.
//
// Only a write can tell for sure: after an error, ext4 refuses writes while statfs and the mount table may go on saying
// "rw". So Check tries one, and a Watcher, which must not wear an idle disk, calls Check only when it has a reason.
package writable

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ErrUnwritable marks the errors of Check.
var ErrUnwritable = errors.New("cannot be written")

// Check makes a file without a name in dir or, if that is yet to be made, in the folder above. It leaves no trace.
func Check(dir string) error {
	existing := nearest(dir)
	fd, err := unix.Open(existing, unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.Close(fd)
	} else if !broken(err) { // Not every file system has such files.
		err = unix.Access(existing, unix.W_OK)
	}
	if broken(err) {
		return fmt.Errorf("%s %w: %w", dir, ErrUnwritable, err)
	}
	return nil
}

// broken tells the errors of a whole file system from those of one call, such as a lack of room or of permission.
func broken(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	switch errno {
	case unix.EROFS, unix.EIO, unix.ENODEV, unix.ENXIO,
		unix.EUCLEAN, unix.EBADMSG, // corrupt metadata, and a wrong checksum
		unix.ESTALE, unix.ENOTCONN: // an NFS export or a FUSE daemon that has gone
		return true
	default:
		return false
	}
}

// nearest is dir, or its closest ancestor that exists.
func nearest(dir string) string {
	for errors.Is(unix.Access(dir, unix.F_OK), unix.ENOENT) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}
