package network

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A writeWatch tells when a sysctl has been written, even with the value that it had. Netlink tells only of changes.
type writeWatch struct {
	events *os.File
	pinned *os.File // procfs would otherwise drop the watched inode for a new one
}

func watchWrites(path string) (*writeWatch, error) {
	pinned, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("watching %s: %w", path, err), pinned.Close())
	}
	w := &writeWatch{events: os.NewFile(uintptr(fd), "inotify"), pinned: pinned}
	if _, err := unix.InotifyAddWatch(fd, path, unix.IN_CLOSE_WRITE); err != nil {
		w.close()
		return nil, fmt.Errorf("watching %s: %w", path, err)
	}
	return w, nil
}

// notify calls wake after each write, until the watch is closed. It leaves the events for written to take, so that
// whoever writes the sysctl can discard their own.
func (w *writeWatch) notify(wake func()) {
	if raw, err := w.events.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { wake(); return false }) // ends with the file
	}
}

// written says whether there has been a write since the last call.
func (w *writeWatch) written() (found bool) {
	if w == nil {
		return false
	}
	if raw, err := w.events.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			var events [4 * unix.SizeofInotifyEvent]byte // the kernel merges those that are alike
			length, _ := unix.Read(int(fd), events[:])
			found = length > 0
		})
	}
	return found
}

func (w *writeWatch) close() {
	w.events.Close()
	w.pinned.Close()
}
