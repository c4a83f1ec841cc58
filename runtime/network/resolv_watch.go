package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
)

// resolvSettle lets a file that is emptied and then written count as one change.
const resolvSettle = 100 * time.Millisecond

// WatchResolvConf calls changed at once, and again whenever ResolvConf may have another answer, until ctx ends.
func WatchResolvConf(ctx context.Context, hostPath string, changed func()) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	// Read apart: the watcher may report an error while it holds the lock that Add and Remove wait for.
	lost := make(chan struct{}, 1)
	go func() {
		for range watcher.Errors {
			select {
			case lost <- struct{}{}:
			default:
			}
		}
	}()
	var paths []string
	for due := time.After(0); ; {
		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			if due == nil && slices.Contains(paths, filepath.Clean(event.Name)) {
				due = time.After(resolvSettle)
			}
		case <-lost:
			due = time.After(resolvSettle)
		case <-due:
			if paths, err = watchLookups(watcher, resolvSources(hostPath)); err != nil {
				return err
			}
			due = nil
			changed()
		}
	}
}

// watchLookups watches all that these files' contents depend on, and returns its paths. Each folder is watched before it is
// looked into, so no change falls between the two.
func watchLookups(watcher *fsnotify.Watcher, files []string) (paths []string, err error) {
	for _, old := range watcher.WatchList() {
		_ = watcher.Remove(old) // the kernel has dropped the watch of what was deleted
	}
	var faults []error
	watch := func(path string) {
		if err := watcher.Add(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			faults = append(faults, fmt.Errorf("watching %s: %w", path, err))
		}
	}
	for _, file := range files {
		// The file itself is watched too: a write to one that is a mount does not show in its folder.
		watch(lookUp(file, func(dir, name string) {
			watch(dir)
			paths = append(paths, filepath.Join(dir, name))
		}))
	}
	return paths, errors.Join(faults...)
}

// lookUp resolves an absolute path as the kernel does, and calls visit before each step. It returns where it has ended: at
// the file, or at the first name that does not exist.
func lookUp(path string, visit func(dir, name string)) string {
	const mostLinks = 40
	at, ahead := "/", strings.Split(path, "/")
	for links := 0; len(ahead) > 0 && links <= mostLinks; {
		name := ahead[0]
		ahead = ahead[1:]
		visit(at, name)
		next := filepath.Join(at, name)
		switch target, err := os.Readlink(next); {
		case errors.Is(err, fs.ErrNotExist):
			return next
		case err != nil: // it is no link
			at = next
		default:
			if filepath.IsAbs(target) {
				at = "/"
			}
			ahead, links = append(strings.Split(target, "/"), ahead...), links+1
		}
	}
	return at
}
