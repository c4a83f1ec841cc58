package dirs

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// Validate names, by its flag, each directory that cannot work: of the layout, and the two that the user fills.
func (l Layout) Validate(manifests, imageDir string) error {
	faults := []error{l.validateNesting(manifests)}
	for _, dir := range []struct{ flag, path string }{
		{"manifests", manifests}, {"state-dir", l.StateDir}, {"run-dir", l.RunDir}, {"log-dir", l.LogDir}, {"image-dir", imageDir},
	} {
		if !filepath.IsAbs(dir.path) || filepath.Clean(dir.path) == "/" {
			faults = append(faults, fmt.Errorf("%s: must be the absolute path of a directory other than /", dir.flag))
		}
	}
	return errors.Join(faults...)
}

func (l Layout) validateNesting(manifests string) error {
	switch {
	case within(l.StateDir, manifests) || within(l.RunDir, manifests):
		return errors.New("manifests: must lie outside state-dir and run-dir, in which minilet deletes things")
	case visibleIn(manifests, l.StateDir) || visibleIn(manifests, l.RunDir):
		return errors.New("manifests: must not hold state-dir or run-dir, or what a pod writes to its volumes would be run")
	case l.StateDir == l.RunDir:
		return errors.New("run-dir: must differ from state-dir")
	default:
		return nil
	}
}

// visibleIn reports whether dir lies in the manifest directory, with no hidden folder on the way.
func visibleIn(manifests, dir string) bool {
	relative, _ := filepath.Rel(manifests, dir)
	return within(manifests, dir) && !strings.Contains("/"+relative, "/.")
}
