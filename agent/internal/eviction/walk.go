package eviction

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the folders that are open at once.
const maxDepth = 1000

type size struct{ bytes, inodes int64 }

func (s size) plus(other size) size { return size{s.bytes + other.bytes, s.inodes + other.inodes} }

func sum(sizes map[string]size) (total size) {
	for _, s := range sizes {
		total = total.plus(s)
	}
	return total
}

// measureTree counts what deleting dir would free. A pod may be changing the tree meanwhile, so it follows no link,
// enters no other file system and takes files that vanish in its stride. With an error, the size is a lower bound.
func measureTree(ctx context.Context, dir string) (size, error) {
	w := walk{linked: map[uint64]bool{}}
	if err := w.visit(ctx, unix.AT_FDCWD, dir, 0); err != nil {
		return w.total, fmt.Errorf("measure %s: %w", dir, err)
	}
	return w.total, nil
}

type walk struct {
	top    unix.Stat_t
	linked map[uint64]bool // the inodes with several names that have been counted
	total  size
}

func (w *walk) visit(ctx context.Context, parent int, name string, depth int) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unlessAbsent(err)
	}
	if depth == 0 {
		w.top = stat
	}
	if stat.Dev != w.top.Dev || w.linked[stat.Ino] {
		return nil
	}
	w.total = w.total.plus(size{stat.Blocks * 512, 1})
	switch {
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		if stat.Nlink > 1 {
			w.linked[stat.Ino] = true
		}
		return nil
	case depth == maxDepth:
		return fmt.Errorf("folders are nested more than %d deep", maxDepth)
	default:
		return w.enter(ctx, parent, name, depth)
	}
}

func (w *walk) enter(ctx context.Context, parent int, name string, depth int) (fault error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessAbsent(err)
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	for ctx.Err() == nil {
		names, err := folder.Readdirnames(256)
		for _, name := range names {
			if err := w.visit(ctx, fd, name, depth+1); err != nil {
				fault = err // The rest still counts.
			}
		}
		if errors.Is(err, io.EOF) {
			return fault
		} else if err != nil {
			return unlessAbsent(err)
		}
	}
	return ctx.Err()
}
