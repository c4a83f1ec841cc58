package kinds_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/source/directory"
)

// readFile takes a text through the manifest reader and admission, so that tests see the messages that users see.
func readFile(t *testing.T, content string, policy admit.Policy) directory.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	files, err := directory.Check([]string{path}, directory.Options{Policy: policy})
	if err != nil {
		t.Fatal(err)
	}
	return files[0]
}

func mustRead(t *testing.T, content string) []directory.Declaration {
	t.Helper()
	file := readFile(t, content, admit.Policy{})
	if len(file.Errors) > 0 || len(file.Objects) == 0 {
		t.Fatalf("%d objects, errors %q", len(file.Objects), describe(file.Errors))
	}
	return file.Objects
}

func errorsOf(t *testing.T, content string, policy admit.Policy) string {
	t.Helper()
	return strings.Join(describe(readFile(t, content, policy).Errors), "\n")
}

func describe(problems []directory.Problem) (lines []string) {
	for _, p := range problems {
		lines = append(lines, p.String())
	}
	return lines
}
