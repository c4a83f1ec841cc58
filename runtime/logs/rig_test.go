package logs

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

var testRun = Run{Namespace: "default", Pod: "web", UID: "uid-1", Container: "app"}

func testConfig(t testing.TB, maxSize int64, maxFiles int) Config {
	dir := t.TempDir()
	return Config{SpoolDir: dir + "/spool", LogDir: dir + "/pods", MaxSize: maxSize, MaxFiles: maxFiles, Log: slog.New(slog.DiscardHandler)}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, cfg Config) *Manager {
	t.Helper()
	m, err := Open(cfg)
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	return m
}

// prepare opens a run's spools as the shim does.
func prepare(t testing.TB, m *Manager, run Run) (stdout, stderr *os.File) {
	t.Helper()
	stdoutPath, stderrPath, err := m.Prepare(run)
	check(t, err)
	return openToAppend(t, stdoutPath), openToAppend(t, stderrPath)
}

func openToAppend(t testing.TB, path string) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func write(t testing.TB, file *os.File, text string) {
	t.Helper()
	_, err := file.WriteString(text)
	check(t, err)
}

func read(t testing.TB, m *Manager, run Run, opts ReadOptions) string {
	t.Helper()
	var out strings.Builder
	check(t, m.Read(t.Context(), run, opts, &out))
	return out.String()
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func awaitLastLine(t testing.TB, m *Manager, line string) {
	t.Helper()
	await(t, "the line "+line, func() bool { return read(t, m, testRun, ReadOptions{TailLines: new(int64(1))}) == line })
}

func numbered(from, to int) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&lines, "line %07d %s\n", i, strings.Repeat("x", i%150))
	}
	return lines.String()
}

func sameText(t testing.TB, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes, want %d; at %d got %.60q, want %.60q", len(got), len(want), at, got[at:], want[at:])
}

func logFiles(t testing.TB, cfg Config) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Dir(cfg.logPath(testRun)) + "/*")
	check(t, err)
	return files
}

type sharedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *sharedText) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(b)
}

func (s *sharedText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}
