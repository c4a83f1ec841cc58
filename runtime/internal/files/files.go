// Package files has the file operations that several of the runtime's packages need.
package files

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Exists reports whether path can be reached.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// RemoveIfPresent removes a file or an empty folder.
func RemoveIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// ReadTail returns the last bytes of a file. It does not wait for a lease that a process holds on it.
func ReadTail(path string, limit int64) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-limit), limit))
}

// WriteInPlace keeps the file's inode, which containers have mounted, and never shows it empty.
// The mode holds whatever the umask.
func WriteInPlace(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Chmod(mode), file.Close())
}
