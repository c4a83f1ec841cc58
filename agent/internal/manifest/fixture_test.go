package manifest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// fixture is a real directory under watch, and the state that its updates add up to.
type fixture struct {
	testing.TB
	root, state string
	directory   *Directory
	updates     chan Update
	stop        func()
	stall       sync.Mutex // while held, a delivery does not return

	pods     map[string]string // name to "image in file"
	files    map[string]store.ManifestStatus
	changes  []string // "name=image in file", or "name=" for a removal
	complete bool
}

func newFixture(t testing.TB) *fixture {
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	f := &fixture{TB: t, root: filepath.Join(t.TempDir(), "manifests"), state: t.TempDir()}
	f.must(os.Mkdir(f.root, 0o755))
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// start runs a new Directory, and takes its first update.
func (f *fixture) start() {
	directory, err := NewDirectory(f.root, f.state, Options{})
	f.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	updates, done := make(chan Update, 10_000), make(chan error)
	deliver := func(u Update) {
		updates <- u
		f.stall.Lock()
		defer f.stall.Unlock()
	}
	go func() { done <- directory.Watch(ctx, deliver) }()
	f.stop = sync.OnceFunc(func() { cancel(); f.must(<-done) })
	f.Cleanup(f.stop)
	f.directory, f.updates, f.pods, f.files = directory, updates, map[string]string{}, map[string]store.ManifestStatus{}
	f.next("the first update")
	f.changes = nil
}

func (f *fixture) next(awaited string) {
	f.Helper()
	select {
	case update := <-f.updates:
		for _, change := range update.Changes {
			delete(f.pods, change.Key.Name)
			if pod, ok := change.Object.(*v1.Pod); ok {
				f.pods[pod.Name] = pod.Spec.Containers[0].Image + " in " + pod.Annotations[store.FileAnnotation]
			}
			f.changes = append(f.changes, change.Key.Name+"="+f.pods[change.Key.Name])
		}
		for _, file := range update.Files {
			f.files[file.Name] = file.Status
		}
		for _, name := range update.RemovedFiles {
			delete(f.files, name)
		}
		f.complete = update.Complete
	case <-time.After(20 * time.Second): // well short of the resync
		f.Fatalf("waiting for %s; pods %v, files %+v", awaited, f.pods, f.files)
	}
}

func (f *fixture) awaitPod(name, want string) {
	f.Helper()
	for f.pods[name] != want {
		f.next(name + "=" + want)
	}
}

func (f *fixture) awaitFile(name string, state store.ManifestState, message string) {
	f.Helper()
	for f.files[name].State != state || !strings.Contains(fmt.Sprint(f.files[name]), message) {
		f.next(fmt.Sprintf("%s to be %s with %q", name, state, message))
	}
}

// expectChanges checks all that happened since the start. First it sees a marker pod come and go, by which time any
// earlier removal has taken effect.
func (f *fixture) expectChanges(want ...string) {
	f.Helper()
	f.put("marker.yaml", podText("marker", "m"))
	f.awaitPod("marker", "m in marker.yaml")
	f.must(os.Remove(f.path("marker.yaml")))
	f.awaitPod("marker", "")
	f.changes = slices.DeleteFunc(f.changes, func(change string) bool { return strings.HasPrefix(change, "marker=") })
	if !slices.Equal(f.changes, want) {
		f.Errorf("changes %q, want %q", f.changes, want)
	}
}

func (f *fixture) path(name string) string { return filepath.Join(f.root, name) }
func (f *fixture) move(from, to string)    { f.must(os.Rename(f.path(from), f.path(to))) }
func (f *fixture) link(target, name string) {
	f.must(os.Symlink(target, f.path(name)))
}

func (f *fixture) write(name, content string) {
	f.must(os.MkdirAll(filepath.Dir(f.path(name)), 0o755))
	f.must(os.WriteFile(f.path(name), []byte(content), 0o644))
}

func (f *fixture) put(name, content string) {
	f.write(name+".tmp", content)
	f.move(name+".tmp", name)
}

func podText(name, image string) string {
	return strings.NewReplacer("web", name, "app:1", image).Replace(webPod)
}

// running returns a fixture in which a.yaml declares the pod web, with the image v1.
func running(t *testing.T) *fixture {
	f := newFixture(t)
	f.write("a.yaml", podText("web", "v1"))
	f.start()
	if f.pods["web"] != "v1 in a.yaml" || !f.complete {
		t.Fatalf("the first update gave %v, complete %v", f.pods, f.complete)
	}
	return f
}
