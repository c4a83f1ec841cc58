package legacy

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/store"
)

// stateWithManifests has the last good versions of two files, which both declare the pod web.
func stateWithManifests(t *testing.T) Files {
	files := Files{t.TempDir()}
	if err := os.CopyFS(files.StateDir+"/last-good", os.DirFS("testdata/last-good-v1")); err != nil {
		t.Fatal(err)
	}
	return files
}

// startOnce opens and closes the store, and returns each pod's image and file.
func startOnce(t *testing.T, stateDir string, files store.Legacy) (pods map[string]string, lost bool) {
	t.Helper()
	s, err := store.Open(store.Config{StateDir: stateDir, Legacy: files, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	pods = map[string]string{}
	for _, pod := range s.Pods.Declared.List("") {
		pods[pod.Name] = pod.Spec.Containers[0].Image + " in " + pod.Annotations[store.FileAnnotation]
	}
	return pods, s.Lost()
}

// killedWhileRetiring does a part of Retire.
type killedWhileRetiring struct {
	Files
	part func(Files) error
}

func (k killedWhileRetiring) Retire() error {
	return errors.Join(k.part(k.Files), errors.New("killed"))
}

func TestAnImportThatIsCutShortFinishesAtTheNextStart(t *testing.T) {
	for name, part := range map[string]func(Files) error{
		"not at all": Files.Retire,
		"while the first copy is written": func(f Files) error {
			return errors.Join(os.RemoveAll(f.StateDir+"/store"), os.Mkdir(f.StateDir+"/store", 0o700), os.WriteFile(f.StateDir+"/store/objects.db.new", []byte("half"), 0o600))
		},
		"between the copies": func(f Files) error { return os.RemoveAll(f.StateDir + "/store/objects.copy.db") },
		"before the marker":  func(Files) error { return nil },
		"while the old files are deleted": func(f Files) error {
			records, _ := filepath.Glob(f.StateDir + "/last-good/0*")
			for _, record := range records {
				_ = os.Remove(record)
			}
			return os.WriteFile(f.markerPath(), []byte(`{"version":2}`), 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			files := stateWithManifests(t)
			startOnce(t, files.StateDir, killedWhileRetiring{files, part})
			for range 2 {
				pods, lost := startOnce(t, files.StateDir, files)
				if want := map[string]string{"web": "v2 in sub/second.yaml", "db": "v1 in first.yaml"}; !maps.Equal(pods, want) || lost {
					t.Errorf("got %v, lost %v", pods, lost)
				}
				if status, err := files.Status(); status != store.LegacyRetired || err != nil || len(files.present()) > 0 {
					t.Errorf("status %v (%v), with %q left", status, err, files.present())
				}
			}
		})
	}
}

func TestADamagedLastGoodVersionCountsAsALoss(t *testing.T) {
	files := stateWithManifests(t)
	if err := os.WriteFile(files.StateDir+"/last-good/damaged.json", []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if pods, lost := startOnce(t, files.StateDir, files); len(pods) != 2 || !lost {
		t.Errorf("got %v, lost %v", pods, lost)
	}
}

func TestADamagedMarkerCostsNothing(t *testing.T) {
	files := stateWithManifests(t)
	startOnce(t, files.StateDir, files)
	if err := errors.Join(os.Truncate(files.markerPath(), 0), os.Mkdir(files.StateDir+"/workloads", 0o700)); err != nil {
		t.Fatal(err)
	}
	if pods, lost := startOnce(t, files.StateDir, files); len(pods) != 2 || lost || files.markedVersion() != markerVersion {
		t.Errorf("got %v, lost %v, version %d", pods, lost, files.markedVersion())
	}
}

func TestALaterReleasesFileIsRefusedByName(t *testing.T) {
	for _, name := range []string{markerFile, "last-good/later.json"} {
		files := stateWithManifests(t)
		if err := os.WriteFile(filepath.Join(files.StateDir, name), []byte(`{"version":9}`), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := store.Open(store.Config{StateDir: files.StateDir, Legacy: files, Log: slog.Default()}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
