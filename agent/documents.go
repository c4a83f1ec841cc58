package agent

import (
	"io"

	"github.com/minilet/minilet/agent/internal/source/directory"
)

// Document is an object as its file has it, with the line at which it begins.
type Document = directory.Document

// ReadDocuments reads files, the manifests in folders, and stdin for "-", as the agent reads its directory's. It does not
// default or admit their objects.
func ReadDocuments(paths []string, stdin io.Reader, recursive bool) directory.Documents {
	return directory.ReadDocuments(paths, stdin, recursive)
}
