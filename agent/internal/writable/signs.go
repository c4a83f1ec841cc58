package writable

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/runtime/poll"
)

// signs are what can be seen of a folder's file system without writing to it. One of them changes when it fails.
type signs struct {
	device     uint64
	stat       error  // fails once XFS has shut down
	access     error  // fails on a read-only mount
	attribute  error  // changes once ext4 has shut down, as it does when its device has gone
	ext4Errors string // all that some kernels show of an error that has stopped ext4's journal
}

// A signReader remembers where ext4 would count each device's errors: "" for what is no block device.
type signReader map[uint64]string

// read takes the counts that have been read in this round, by their files, since folders often share a disk.
func (r signReader) read(dir string, ext4Errors map[string]string) (s signs) {
	var stat unix.Stat_t
	if s.stat = unix.Stat(dir, &stat); errors.Is(s.stat, unix.ENOENT) {
		dir = nearest(dir)
		s.stat = unix.Stat(dir, &stat)
	}
	s.access = unix.Access(dir, unix.W_OK)
	_, s.attribute = unix.Getxattr(dir, "user.minilet", nil)
	s.device = uint64(stat.Dev) //nolint:unconvert // It has 32 bits on some machines.
	counter := r.errorCounter(s.device)
	if _, read := ext4Errors[counter]; !read && counter != "" {
		count, _ := poll.ReadFile(counter) // It may not be ext4.
		ext4Errors[counter] = string(count)
	}
	s.ext4Errors = ext4Errors[counter]
	return s
}

func (r signReader) errorCounter(device uint64) string {
	path, known := r[device]
	if !known {
		if disk, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device))); err == nil {
			path = filepath.Join("/sys/fs/ext4", filepath.Base(disk), "errors_count")
		}
		r[device] = path
	}
	return path
}
