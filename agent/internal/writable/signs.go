package writable

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// signs are what can be seen of a folder's file system without writing to it. One of them changes when it fails.
type signs struct {
	device     uint64
	stat       error  // fails once XFS has shut down
	access     error  // fails on a read-only mount
	attribute  error  // changes once ext4 has shut down, as it does when its device has gone
	ext4Errors string // all that some kernels show of an error that has stopped ext4's journal
}

func readSigns(dir string) (s signs) {
	dir = nearest(dir)
	var stat unix.Stat_t
	s.stat, s.access = unix.Stat(dir, &stat), unix.Access(dir, unix.W_OK)
	_, s.attribute = unix.Getxattr(dir, "user.minilet", nil)
	s.device = uint64(stat.Dev) //nolint:unconvert // It has 32 bits on some machines.
	if disk, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(s.device), unix.Minor(s.device))); err == nil {
		count, _ := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(disk), "errors_count")) // It may not be ext4.
		s.ext4Errors = string(count)
	}
	return s
}
