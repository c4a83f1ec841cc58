package manifest

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/minilet/minilet/agent/internal/store"
)

func TestRecordsOfTheFirstFormatKeepTheirPodsAndTheirWinner(t *testing.T) {
	f := newFixture(t)
	f.must(os.CopyFS(filepath.Join(f.state, archiveFolder), os.DirFS("testdata/last-good-v1")))
	for _, name := range []string{"first.yaml", "sub/second.yaml"} {
		f.write(name, "broken")
	}
	f.start()
	want := map[string]string{"web": "v2 in sub/second.yaml", "db": "v1 in first.yaml"}
	if !maps.Equal(f.pods, want) || f.files["first.yaml"].State != store.Stale {
		t.Errorf("got %v, %v", f.pods, f.files)
	}
}

func TestARecordFromANewerReleaseIsRefused(t *testing.T) {
	f := running(t)
	f.stop()
	f.must(os.WriteFile(f.directory.archive.path("a.yaml"), []byte(`{"version": 2}`), 0o600))
	if _, err := NewDirectory(f.root, f.state, Options{}); err == nil {
		t.Error("no error")
	}
}
