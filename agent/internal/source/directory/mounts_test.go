//go:build privileged

package directory

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/testhost"
)

// On a read-only root with an overlay, the first change in a folder copies it to the upper layer.
func TestRemovingTheOnlyFileOnAnOverlayIsNoUnmount(t *testing.T) {
	testhost.Require(t)
	f := newFixture(t)
	mount := func(kind, place, options string) {
		f.must(unix.Mount(kind, place, kind, 0, options))
		t.Cleanup(func() { f.must(unix.Unmount(place, unix.MNT_DETACH)) })
	}
	f.write("a.yaml", podText("web", "v1"))
	lower, memory, merged := filepath.Dir(f.root), t.TempDir(), t.TempDir()
	mount("tmpfs", memory, "")
	f.must(os.Mkdir(memory+"/upper", 0o755))
	f.must(os.Mkdir(memory+"/work", 0o755))
	mount("overlay", merged, fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", lower, memory))
	f.root = filepath.Join(merged, filepath.Base(f.root))
	f.start()
	f.awaitPod("web", "v1 in a.yaml")

	f.must(os.Remove(f.path("a.yaml")))
	f.awaitPod("web", "")
}
