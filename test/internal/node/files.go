package node

import (
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"
)

// Apply renames a file into the manifest folder. The tabs that indent it in Go source are dropped.
func (n *Node) Apply(file, manifest string) {
	n.t.Helper()
	n.place(filepath.Join(n.Manifests, file), dedent(manifest))
}

// Remove deletes a file from the manifest folder.
func (n *Node) Remove(file string) {
	n.t.Helper()
	n.must(os.Remove(filepath.Join(n.Manifests, file)))
}

// WriteFile writes a file below Dir, as Apply does, and returns its path.
func (n *Node) WriteFile(name, content string) string {
	n.t.Helper()
	path := filepath.Join(n.Dir, name)
	n.place(path, dedent(content))
	return path
}

// ReadFile returns a file's content.
func (n *Node) ReadFile(path string) string {
	n.t.Helper()
	content, err := os.ReadFile(path)
	n.must(err)
	return string(content)
}

func (n *Node) place(path string, content []byte) {
	n.t.Helper()
	n.must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.must(renameio.WriteFile(path, content, 0o644, renameio.WithTempDir(n.Dir)))
}

var indentation = regexp.MustCompile(`\A\n\t*|(?m)^\t+`)

func dedent(text string) []byte { return indentation.ReplaceAll([]byte(text), nil) }
