package directory

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestAStricterSettingStopsNothingThatWasAdmitted(t *testing.T) {
	f := running(t)
	for _, level := range []string{"restricted", "restricted", "privileged"} {
		f.stop()
		f.options.PodSecurity = level
		f.start()
		if refused := strings.Contains(f.refusals["web"], "violates"); f.pods["web"] != "v1 in a.yaml" || refused != (level == "restricted") {
			t.Errorf("under %s: %v, %v", level, f.pods, f.refusals)
		}
	}
}

func (f *fixture) storeFiles() []string {
	paths, err := filepath.Glob(f.state + "/store/*")
	if err != nil || len(paths) == 0 {
		f.Fatalf("the store has the files %q: %v", paths, err)
	}
	return paths
}

func TestAfterALossInTheStoreABrokenFileLeavesItIncomplete(t *testing.T) {
	f := running(t)
	f.stop()
	for _, path := range f.storeFiles() {
		f.must(os.Truncate(path, 0))
	}
	f.write("a.yaml", "broken")
	f.write("unused.yaml", "# a template that renders nothing")
	for range 2 {
		if f.start(); f.complete || len(f.pods) > 0 {
			t.Fatalf("got %v, complete %v", f.pods, f.complete)
		}
		f.stop()
	}
	f.start()
	f.put("a.yaml", podText("web", "v1"))
	if f.awaitPod("web", "v1 in a.yaml"); !f.complete {
		t.Error("not complete")
	}
}

func TestAnEndDuringTheFirstGapLetsThePodsBeStopped(t *testing.T) {
	f := running(t)
	f.stop()
	f.must(os.Remove(f.path("a.yaml")))
	d, err := New(f.root, f.store, f.options)
	f.must(err)
	ended, end := context.WithCancel(t.Context())
	end()
	f.must(d.Run(ended))
	select {
	case <-d.Read():
	default:
		t.Error("whoever waits for the first reading would wait for ever")
	}
}

// As `delete job` does, under a file that cannot be read again.
func TestALastGoodVersionKeepsAnIdentityThatItIsGivenLater(t *testing.T) {
	f := running(t)
	f.stop()
	f.write("a.yaml", "broken")
	f.start()
	successor := f.store.Pods.Declared.List("")[0].DeepCopy()
	successor.UID = "successor"
	f.must(f.store.Update(func(tx *store.Tx) error { return tx.Put(store.Directory, successor) }))
	f.put("a.yaml", "still: broken")
	if f.awaitFile("a.yaml", kinds.Stale, "kind: required"); f.store.Pods.Declared.List("")[0].UID != successor.UID {
		t.Error("the pod has its first UID again")
	}
}

func TestAStartWithTheSameObjectsWritesNothing(t *testing.T) {
	f := running(t)
	content := func() []byte {
		f.stop()
		data, err := os.ReadFile(f.storeFiles()[0])
		f.must(err)
		return data
	}
	before := content()
	f.write("a.yaml", "# a comment\n"+podText("web", "v1"))
	if f.start(); !bytes.Equal(content(), before) {
		t.Error("the store has been written")
	}
}
