//go:build privileged

package runtime

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/images"
	"github.com/minilet/minilet/runtime/internal/files"
	"github.com/minilet/minilet/runtime/ocispec"
)

// imageWithVolumes is the test image with one more layer, which fill writes, and with these VOLUMEs.
func (n *testNode) imageWithVolumes(fill func(root string), volumes ...string) *images.Image {
	n.t.Helper()
	ctx, release, err := n.client.WithLease(n.ctx)
	n.must(err)
	image, snapshots := *n.image, n.client.SnapshotService(n.cfg.Snapshotter)
	image.ChainID, image.Config.Volumes = "with-volumes", map[string]struct{}{}
	for _, volume := range volumes {
		image.Config.Volumes[volume] = struct{}{}
	}
	n.t.Cleanup(func() { n.must(release(n.ctx)) })
	layer, err := snapshots.Prepare(ctx, "filling", n.image.ChainID)
	n.must(err)
	n.must(mount.WithTempMount(ctx, layer, func(root string) error { fill(root); return nil }))
	n.must(snapshots.Commit(ctx, image.ChainID, "filling"))
	return &image
}

// collectGarbage returns once containerd has deleted all that nothing refers to.
func (n *testNode) collectGarbage() {
	n.t.Helper()
	lease, err := n.client.LeasesService().Create(n.ctx, leases.WithRandomID())
	n.must(err)
	n.must(n.client.LeasesService().Delete(n.ctx, lease, leases.SynchronousDelete))
}

func TestAnImagesVolumesAreWritableInAReadOnlyRoot(t *testing.T) {
	for _, binary := range []string{"runc", "crun"} {
		t.Run(binary, func(t *testing.T) {
			outside, own := t.TempDir(), t.TempDir()
			n := newTestNode(t, func(cfg *testSettings) { cfg.OCIRuntime = binary })
			n.must(os.WriteFile(outside+"/host", nil, 0o644))
			n.must(os.Symlink(outside, own+"/inner"))
			launch := n.script("sleep 600", ocispec.Mount{Source: own, Destination: "/own", ReadOnly: true}, ocispec.Mount{Source: own, Destination: "/data/own"})
			launch.Image = n.imageWithVolumes(func(root string) {
				n.must(os.Mkdir(root+"/data", 0o750))
				n.must(os.Chown(root+"/data", 7, 8))
				n.must(os.WriteFile(root+"/data/seed", []byte("seed"), 0o644))
				n.must(os.Symlink(outside, root+"/link"))
				n.must(os.Symlink("/own/inner", root+"/into-own"))
			}, "/data", "data/", "/new/deep", "/new/deep/er", "/link", "/../../up", "/own", "/own/below", "/into-own", "/", "/proc/x", "/etc/passwd", "/etc/passwd/x")
			security := &v1.SecurityContext{ReadOnlyRootFilesystem: new(true)}
			run := firstRun(n.unconnectedPod(v1.PodSpec{Containers: []v1.Container{{Name: "app", SecurityContext: security}}}), 0)
			n.start(run, launch)

			wantText(t, "the image's content", n.shell(run, "stat -c '%a %u:%g' /data /new/deep; cat /data/seed"), "750 7:8\n755 0:0\nseed")
			wantText(t, "writable", n.shell(run, "for d in / /etc /data /new /new/deep /new/deep/er /link /up /own; do touch $d/x 2>/dev/null && echo $d; done"),
				"/data\n/new/deep\n/new/deep/er\n/link\n/up")
			wantText(t, "the pod's mounts", n.shell(run, "ls /own; ls /data/own"), "inner\ninner")
			wantText(t, "behind the links", n.shell(run, "ls /link/ /into-own/ | grep -c host"), "0")
			if files.Exists(outside + "/x") {
				t.Error("the container has written to the host")
			}
			n.must(n.Kill(n.ctx, run))
			n.finish(run)

			run.Attempt++
			launch.Command = []string{"ls", "/data"}
			wantText(t, "the next run", n.output(run, launch), "own\nseed")
		})
	}
}

func TestAnImagesVolumeIsAPlainFolderThatCountsAndGoesWithItsContainer(t *testing.T) {
	const mebibyte = 1 << 20
	n := newTestNode(t)
	launch := n.script("sleep 600")
	launch.Image = n.imageWithVolumes(func(root string) {
		n.must(os.Mkdir(root+"/seeded", 0o755))
		n.must(os.WriteFile(root+"/seeded/big", make([]byte, 4*mebibyte), 0o644))
	}, "/seeded", "/var/lib/docker")
	security := &v1.SecurityContext{Capabilities: &v1.Capabilities{Add: []v1.Capability{"SYS_ADMIN"}}, AppArmorProfile: &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}}
	run := firstRun(n.unconnectedPod(v1.PodSpec{Containers: []v1.Container{{Name: "app", SecurityContext: security}}}), 0)
	store, err := n.images.Dir(n.ctx)
	n.must(err)
	wantCopies := func(when string, want int) {
		t.Helper()
		n.collectGarbage()
		copies, _ := filepath.Glob(store + "/snapshots/*/fs/0/big")
		wantText(t, "copies of the volume "+when, fmt.Sprint(len(copies)), fmt.Sprint(want))
	}

	n.must(n.Create(n.ctx, run, launch)) // as by an agent that is killed before the start
	n.start(run, launch)
	wantCopies("while it runs", 1)
	wantText(t, "an overlay inside", n.shell(run, `cd /var/lib/docker && mkdir lower upper work merged &&
		mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged &&
		dd if=/dev/zero of=merged/file bs=1024 count=1024 2>/dev/null && ls upper`), "file")
	if layers, err := n.WritableLayers(n.ctx, run.Pod.UID); err != nil || len(layers) != 1 || layers[0].Bytes/mebibyte != 1 {
		t.Errorf("the container has written 1 MiB, and is measured as %v, %v", layers, err)
	}
	n.must(n.Kill(n.ctx, run))
	n.finish(run)
	wantCopies("after its end", 0)
}
