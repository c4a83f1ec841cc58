//go:build privileged

package runtime

import (
	"os"
	"testing"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// imageWithVolumes is the test image with one more layer, which fill writes, and with these VOLUMEs.
func (n *testNode) imageWithVolumes(fill func(root string), volumes ...string) *Image {
	n.t.Helper()
	ctx, release, err := n.client.WithLease(n.ctx)
	n.must(err)
	image, snapshots := *n.image, n.client.SnapshotService(n.cfg.Snapshotter)
	image.chainID, image.config.Volumes = "with-volumes", map[string]struct{}{}
	for _, volume := range volumes {
		image.config.Volumes[volume] = struct{}{}
	}
	n.t.Cleanup(func() { n.must(release(n.ctx)) })
	layer, err := snapshots.Prepare(ctx, "filling", n.image.chainID)
	n.must(err)
	n.must(mount.WithTempMount(ctx, layer, func(root string) error { fill(root); return nil }))
	n.must(snapshots.Commit(ctx, image.chainID, "filling"))
	return &image
}

func TestAnImagesVolumesAreWritableInAReadOnlyRoot(t *testing.T) {
	for _, binary := range []string{"runc", "crun"} {
		t.Run(binary, func(t *testing.T) {
			outside, own := t.TempDir(), t.TempDir()
			n := newTestNode(t, func(cfg *Config) { cfg.OCIRuntime = binary })
			n.must(os.WriteFile(outside+"/host", nil, 0o644))
			n.must(os.Symlink(outside, own+"/inner"))
			launch := n.script("sleep 600", Mount{Source: own, Destination: "/own", ReadOnly: true}, Mount{Source: own, Destination: "/data/own"})
			launch.Image = n.imageWithVolumes(func(root string) {
				n.must(os.Mkdir(root+"/data", 0o750))
				n.must(os.Chown(root+"/data", 7, 8))
				n.must(os.WriteFile(root+"/data/seed", []byte("seed"), 0o644))
				n.must(os.Symlink(outside, root+"/link"))
				n.must(os.Symlink("/own/inner", root+"/into-own"))
			}, "/data", "data/", "/new/deep", "/link", "/../../up", "/own", "/into-own", "/", "/proc/x", "/etc/passwd", "/etc/passwd/x")
			security := &v1.SecurityContext{ReadOnlyRootFilesystem: new(true)}
			run := firstRun(n.unconnectedPod(v1.PodSpec{Containers: []v1.Container{{Name: "app", SecurityContext: security}}}), 0)
			umask := unix.Umask(0o077)
			err := n.Create(n.ctx, run, launch)
			unix.Umask(umask)
			n.must(err)
			n.must(n.Start(n.ctx, run))

			wantText(t, "the image's content", n.shell(run, "stat -c '%a %u:%g' /data /new /new/deep; cat /data/seed"), "750 7:8\n755 0:0\n755 0:0\nseed")
			wantText(t, "writable", n.shell(run, "for d in / /etc /data /new /new/deep /link /up /own; do touch $d/x 2>/dev/null && echo $d; done"),
				"/data\n/new/deep\n/link\n/up")
			wantText(t, "the pod's mounts", n.shell(run, "ls /own; ls /data/own"), "inner\ninner")
			wantText(t, "behind the links", n.shell(run, "ls /link/ /into-own/ | grep -c host"), "0")
			if fileExists(outside + "/x") {
				t.Error("the container has written to the host")
			}
			n.shell(run, "dd if=/dev/zero of=/data/big bs=1024 count=1024")
			if layers, err := n.WritableLayers(n.ctx, run.Pod.UID); err != nil || len(layers) != 1 || layers[0].Bytes < 1<<20 {
				t.Errorf("a volume's MiB is not counted: %v, %v", layers, err)
			}
			n.must(n.Kill(n.ctx, run))
			n.finish(run)

			run.Attempt++
			launch.Command = []string{"ls", "/data"}
			wantText(t, "the next run", n.output(run, launch), "own\nseed")
		})
	}
}
