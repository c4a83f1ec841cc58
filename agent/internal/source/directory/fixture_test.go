package directory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// fixture is a real directory under watch, and what it has put in a real store.
type fixture struct {
	testing.TB
	root, state string
	options     Options
	store       *store.Store
	directory   *Directory
	stop        func()
	changed     chan struct{}
	seen        store.Version

	pods     map[string]string // name to "image in file"
	refusals map[string]string // by the pod's name
	files    map[string]kinds.ManifestStatus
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

// start runs a new Directory on the store as it was saved, and waits for its first reading.
func (f *fixture) start() {
	var err error
	f.store, err = store.Open(store.Config{StateDir: f.state, Log: slog.New(slog.DiscardHandler)})
	f.must(err)
	directory, err := New(f.root, f.store, f.options)
	f.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	s, done := f.store, make(chan error)
	go func() { done <- directory.Run(ctx) }()
	f.stop = sync.OnceFunc(func() { cancel(); f.must(<-done); s.Close() })
	f.Cleanup(f.stop)
	f.directory, f.changed, f.changes = directory, make(chan struct{}, 1), nil
	f.pods, f.refusals = map[string]string{}, map[string]string{}
	<-directory.Read()
	go s.Pods.Declared.Notify(ctx, f.changed)
	go s.Manifests.Notify(ctx, f.changed)
	var pods []*v1.Pod
	pods, f.seen = s.Pods.Declared.Snapshot("")
	for _, pod := range pods {
		f.note(pod)
	}
	f.next("the first reading")
}

func (f *fixture) note(pod *v1.Pod) {
	f.pods[pod.Name] = pod.Spec.Containers[0].Image + " in " + pod.Annotations[store.FileAnnotation]
	f.refusals[pod.Name] = pod.Annotations[store.RefusedAnnotation]
}

func (f *fixture) next(awaited string) {
	f.Helper()
	select {
	case <-f.changed:
	case <-time.After(20 * time.Second): // well short of the resync
		f.Fatalf("waiting for %s; pods %v, files %+v", awaited, f.pods, f.files)
	}
	f.files = map[string]kinds.ManifestStatus{}
	for _, file := range f.store.Manifests.List("") {
		f.files[file.Name] = file.Status
	}
	for last := f.store.Pods.Declared.LastChange(); f.seen < last; {
		var change store.Change[*v1.Pod]
		if err := f.store.Pods.Declared.Watch(f.Context(), f.seen, func(next store.Change[*v1.Pod]) error { change = next; return io.EOF }); !errors.Is(err, io.EOF) {
			f.Fatal(err)
		}
		name, before := change.Object.Name, f.pods[change.Object.Name]
		if f.note(change.Object); change.Type == watch.Deleted {
			delete(f.pods, name)
		}
		if f.seen = change.Version(); f.pods[name] != before {
			f.changes = append(f.changes, name+"="+f.pods[name])
		}
	}
	f.complete = f.store.IsComplete()
}

func (f *fixture) awaitPod(name, want string) {
	f.Helper()
	for f.pods[name] != want {
		f.next(name + "=" + want)
	}
}

func (f *fixture) awaitFile(name string, state kinds.ManifestState, message string) {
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

// stall has the directory wait for the store, in the middle of a change.
func (f *fixture) stall() (resume func()) {
	held, released := make(chan struct{}), make(chan struct{})
	go f.store.Stage(func(*store.Tx) error { close(held); <-released; return nil }) //nolint:errcheck // it changes nothing
	<-held
	f.put("stall.yaml", podText("stall", "v1"))
	return func() { close(released) }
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
