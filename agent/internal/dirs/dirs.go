// Package dirs keeps the state and run directories minilet's own. The agent and reset delete folders in them by names as
// common as "volumes" and "containerd", so it refuses one that looks like somebody else's, and a second agent.
package dirs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/minilet/minilet/agent/internal/durable"
)

// ownerMark is an empty file that marks a directory as minilet's.
const ownerMark = ".minilet"

// within reports whether path is dir or lies below it.
func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// ErrForeign is the error for a directory that looks like somebody else's.
var ErrForeign = errors.New("which minilet did not make")

// Inspect says whether a directory is marked already, or else what would keep Take from marking it. It changes nothing.
func Inspect(dir string, expected []string) (marked bool, err error) {
	if _, err := os.Lstat(filepath.Join(dir, ownerMark)); !errors.Is(err, fs.ErrNotExist) {
		return err == nil, err
	}
	folder, err := filledFolderIn(dir, expected)
	if folder != "" {
		return false, fmt.Errorf("%s holds %s, %w", dir, folder, ErrForeign)
	}
	return false, err
}

// Take makes or marks a directory, unless it holds a folder with something in it that is none of the expected ones.
func Take(dir string, expected []string) error {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return err
	}
	switch marked, err := Inspect(dir, expected); {
	case errors.Is(err, ErrForeign):
		return fmt.Errorf("%w; name a directory that minilet can have to itself", err)
	case err != nil || marked:
		return err
	}
	return durable.Write(filepath.Join(dir, ownerMark), nil) // no power cut may leave records without the mark
}

// Release undoes Take, but leaves the mark where the next agent needs it, as it does beside claims.
func Release(dir string, expected []string) {
	if folder, err := filledFolderIn(dir, expected); err == nil && folder == "" {
		_ = os.Remove(filepath.Join(dir, ownerMark))
		_ = syscall.Rmdir(dir) // what is left in it is the user's
	}
}

// filledFolderIn names a folder that holds something, other than the expected ones.
func filledFolderIn(dir string, expected []string) (string, error) {
	entries, err := os.ReadDir(dir)
	expected = append(slices.Clip(expected), filepath.Join(dir, "lost+found"))
	for _, entry := range entries {
		folder := filepath.Join(dir, entry.Name())
		if slices.ContainsFunc(expected, func(path string) bool { return within(folder, path) }) {
			continue
		}
		if content, _ := os.ReadDir(folder); len(content) > 0 {
			return entry.Name(), nil
		}
	}
	return "", err
}
