package directory

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A writer that has kept a file open for this long without changing it is taken to have finished.
	writerPatience = 30 * time.Second
	// A file that has been empty for less than this is taken to be waiting for its writer.
	emptyPatience = 300 * time.Millisecond
)

var (
	errBeingWritten  = errors.New("is being written")
	errWorldWritable = errors.New("writable by everyone, though whoever writes a manifest is root; run chmod o-w on it")
)

func isHidden(name string) bool { return strings.HasPrefix(filepath.Base(name), ".") }

func isManifest(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return extension == ".yaml" || extension == ".yml" || extension == ".json"
}

func isWorldWritable(info fs.FileInfo) bool { return info.Mode().Perm()&0o002 != 0 }

// cause drops the path from a file system's error, for a Problem has its own.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot be read: %w", pathErr.Err)
	}
	return err
}

// readTrusted returns the content of a regular file that strangers cannot write and nobody is writing.
func readTrusted(path string) ([]byte, error) {
	folder, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return nil, cause(err)
	}
	if isWorldWritable(folder) {
		return nil, fmt.Errorf("its folder %s is %w", filepath.Dir(path), errWorldWritable)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // a FIFO must not block
	if err != nil {
		return nil, cause(err)
	}
	defer file.Close()
	before, err := file.Stat()
	switch {
	case err != nil:
		return nil, cause(err)
	case !before.Mode().IsRegular():
		return nil, errors.New("not a regular file")
	case isWorldWritable(before):
		return nil, errWorldWritable
	}
	age := time.Since(before.ModTime()).Abs()
	if age < writerPatience && hasWriter(file) || age < emptyPatience && before.Size() == 0 {
		return nil, errBeingWritten
	}
	data, err := readLimited(file)
	if err != nil {
		return nil, err
	}
	if after, err := file.Stat(); err != nil || after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime()) {
		return nil, errBeingWritten
	}
	return data, nil
}

// hasWriter asks the kernel for a read lease, which it refuses while any process has the file open for writing. The
// first half of a manifest is often valid, so nothing in the text could tell.
func hasWriter(file *os.File) bool {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file would also end it
	}
	return errors.Is(err, unix.EAGAIN)
}

func readLimited(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return nil, cause(err)
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("larger than %d MiB; split the file", maxFileBytes>>20)
	}
	return data, nil
}

// follow resolves the symbolic links in a relative path below a folder that has none. It passes each link, and the
// last step, to visit before it looks at them: a change to one of those changes where the path leads.
func follow(folder, path string, visit func(step string)) (string, fs.FileInfo, error) {
	const maxLinks = 40 // as in Linux
	for links, rest := 0, strings.Split(path, "/"); len(rest) > 0; {
		step := filepath.Join(folder, rest[0])
		rest = rest[1:]
		if info, err := os.Lstat(step); err == nil && info.IsDir() && len(rest) > 0 {
			folder = step
			continue
		}
		visit(step)
		target, err := os.Readlink(step)
		if errors.Is(err, unix.EINVAL) { // not a link
			folder = step
			continue
		} else if err != nil {
			return "", nil, err
		}
		if links++; links > maxLinks {
			return "", nil, &fs.PathError{Path: step, Err: unix.ELOOP}
		}
		if filepath.IsAbs(target) {
			folder = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	info, err := os.Stat(folder)
	return folder, info, err
}
