package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// ownerMark is an empty file that marks a directory as minilet's. In such a one the agent and reset delete folders by
// names as common as "volumes" and "containerd".
const ownerMark = ".minilet"

func (c Config) validateLayout() error {
	switch {
	case within(c.StateDir, c.Manifests) || within(c.RunDir, c.Manifests):
		return errors.New("manifests: must lie outside state-dir and run-dir, in which minilet deletes things")
	case c.StateDir == c.RunDir:
		return errors.New("run-dir: must differ from state-dir")
	default:
		return nil
	}
}

func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// takeDirectory makes or marks a directory, unless it looks like somebody else's.
func (c Config) takeDirectory(dir string) error {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return err
	}
	mark := filepath.Join(dir, ownerMark)
	if _, err := os.Lstat(mark); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch folder, err := c.filledFolderIn(dir); {
	case err != nil:
		return err
	case folder != "":
		return fmt.Errorf("%s holds %s, which minilet did not make; name a directory that minilet can have to itself", dir, folder)
	}
	if err := os.WriteFile(mark, nil, 0o600); err != nil {
		return err
	}
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(opened.Sync(), opened.Close()) // no power cut may leave records without the mark
}

// releaseDirectory leaves the mark where the next agent needs it, as it does beside claims.
func (c Config) releaseDirectory(dir string) {
	if folder, err := c.filledFolderIn(dir); err == nil && folder == "" {
		_ = os.Remove(filepath.Join(dir, ownerMark))
		_ = syscall.Rmdir(dir) // what is left in it is the user's
	}
}

// filledFolderIn names a folder that holds something, other than those that the settings put there.
func (c Config) filledFolderIn(dir string) (string, error) {
	entries, err := os.ReadDir(dir)
	expected := []string{c.ImageDir, c.LogDir, c.StateDir, c.RunDir, filepath.Join(dir, "lost+found")}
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

// lockState keeps a second agent from the records. With another run directory it would take their pods for lost in a reboot.
func lockState(dir string) (unlock func() error, err error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	switch err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return nil, errors.Join(fmt.Errorf("another minilet is using %s: stop it first", dir), lock.Close())
	case err != nil:
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), lock.Close())
	}
	return lock.Close, nil
}
