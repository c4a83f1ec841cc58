//go:build privileged

package images

import (
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/leases"
)

func TestBrokenOffWorkLeavesNoSnapshot(t *testing.T) {
	for occasion, tidy := range map[string]func(*imageRig){
		"the next import": func(rig *imageRig) {
			archives := rig.watchArchives(rig.t.TempDir())
			archives.put("tiny.tar", newTinyImage("first").dockerArchive("tiny"))
			archives.wantImport()
		},
		"a collection": func(rig *imageRig) { rig.must(rig.CollectGarbage(rig.t.Context())) },
	} {
		t.Run(occasion, func(t *testing.T) {
			rig := newImageRig(t)
			beginUnpacking := func(key string) {
				ctx, _, err := rig.leaseWork(t.Context())
				rig.must(err)
				_, err = rig.client.SnapshotService(rig.cfg.Snapshotter).Prepare(ctx, key, "")
				rig.must(err)
			}
			beginUnpacking("broken-off")
			rig.restart()
			beginUnpacking("under-way")
			_, err := rig.client.LeasesService().Create(t.Context(), leases.WithID("foreign"))
			rig.must(err)

			tidy(rig)
			rig.await("the snapshot to go", func() bool { return !strings.Contains(rig.ctr("snapshots", "list"), "broken-off") })
			if left := rig.ctr("snapshots", "list") + rig.ctr("leases", "list"); !strings.Contains(left, "under-way") || !strings.Contains(left, "foreign") {
				t.Errorf("work that is under way, or another's lease, has gone too:\n%s", left)
			}
		})
	}
}
