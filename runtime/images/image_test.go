//go:build privileged

package images

import (
	"errors"
	"testing"
)

func TestImageFollowsWhatCtrDoes(t *testing.T) {
	rig := newImageRig(t)
	const name = "docker.io/library/tiny:latest"
	for _, edition := range []string{"first", "second"} {
		rig.ctr("images", "import", "--no-unpack", rig.write(t.TempDir()+"/tiny.tar", newTinyImage(edition).ociArchive(name)))
		image := rig.wantEdition("tiny", edition)
		if image.Name != name {
			t.Errorf("its name is %s", image.Name)
		}
		rig.wantEdition(image.ID, edition)
		rig.ctr("snapshots", "remove", image.ChainID)
		rig.wantEdition("library/tiny:latest", edition)
	}
	rig.ctr("images", "remove", name)
	if _, err := rig.Get(t.Context(), "tiny"); !errors.Is(err, ErrNotFound) {
		t.Errorf("after its removal: %v", err)
	}
}

func TestImageTellsABadNameFromAnAbsentContainerd(t *testing.T) {
	rig := newImageRig(t)
	rig.daemon.Kill(t)
	for _, ref := range []string{"", "Tiny", "tiny:", "tiny@sha256:12", "https://s.test/tiny", "../tiny"} {
		if _, err := rig.Get(t.Context(), ref); !errors.Is(err, ErrInvalidName) {
			t.Errorf("%q: %v", ref, err)
		}
	}
	if _, err := rig.Get(t.Context(), "tiny"); err == nil || errors.Is(err, ErrNotFound) {
		t.Errorf("with containerd down: %v", err)
	}
}

func TestImagePurgeLeavesNoContent(t *testing.T) {
	rig := newImageRig(t)
	archives := rig.watchArchives(t.TempDir())
	whole := newTinyImage("first").dockerArchive("tiny")
	archives.put("whole.tar", whole)
	archives.wantImport()
	archives.put("cut.tar", whole[:1000])
	archives.wantFailure("unexpected EOF")
	rig.restart()

	rig.must(rig.Purge(t.Context()))
	ingests, err := rig.ingests(t.Context(), "")
	rig.must(err)
	if left := rig.ctr("images", "list", "-q") + rig.ctr("content", "list", "-q") + rig.ctr("leases", "list", "-q"); left != "" || len(ingests) > 0 {
		t.Errorf("left: %s %v", left, ingests)
	}
}
