// Package poll makes the few polls of an idle node cheap: those of things for which the kernel has no event.
//
// Each time that the process wakes, Go's scheduler wakes several threads, and its monitor thread can go on waking every
// 20 µs for as long as there is work. So polls share their wake-ups, and make few system calls.
package poll

import (
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// grid spaces the moments at which polls are due.
const grid = 5 * time.Second

// Align shortens a wait so that it ends together with the others. One that is shorter than the grid stays as it is.
func Align(wait time.Duration) time.Duration {
	if wait < grid {
		return wait
	}
	due := time.Now().Add(wait)
	return wait - due.Sub(due.Truncate(grid))
}

// After is time.After for an aligned wait.
func After(wait time.Duration) <-chan time.Time { return time.After(Align(wait)) }

// ReadFile reads a file of /proc, /sys or a cgroup in four system calls. os.ReadFile offers such a file to the network
// poller, and takes ten.
func ReadFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var text []byte
	for {
		text = slices.Grow(text, 2048)
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		if n == 0 {
			return text, nil
		}
		text = text[:len(text)+n]
	}
}
