//go:build privileged

package images

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
)

type archiveDir struct {
	*imageRig
	path    string
	reports chan Import
}

func (rig *imageRig) watchArchives(path string) archiveDir {
	dir := archiveDir{rig, path, make(chan Import, 100)}
	rig.WatchArchives(path, func(report Import) { dir.reports <- report })
	return dir
}

func (dir archiveDir) put(name string, data []byte) string {
	return dir.write(filepath.Join(dir.path, name), data)
}

func (dir archiveDir) nextReport() Import {
	dir.t.Helper()
	dir.await("a report", func() bool { return len(dir.reports) > 0 })
	return <-dir.reports
}

func (dir archiveDir) wantImport() {
	dir.t.Helper()
	dir.must(dir.nextReport().Err)
}

func (dir archiveDir) wantFailure(text string) {
	dir.t.Helper()
	if report := dir.nextReport(); report.Err == nil || !strings.Contains(report.Err.Error(), text) {
		dir.t.Fatalf("got %+v, want a failure with %q", report, text)
	}
}

// wantNoReport relies on the scan that a missing image waits for.
func (dir archiveDir) wantNoReport() {
	dir.t.Helper()
	if _, err := dir.Get(dir.t.Context(), "absent"); !errors.Is(err, ErrNotFound) {
		dir.t.Fatal(err)
	}
	if len(dir.reports) > 0 {
		dir.t.Fatalf("got %+v", <-dir.reports)
	}
}

func TestArchivesOfEachFormatAreThereForTheFirstPod(t *testing.T) {
	rig, dir := newImageRig(t), t.TempDir()
	compress := func(method compression.Compression, data []byte) []byte {
		var out bytes.Buffer
		stream, err := compression.CompressStream(&out, method)
		rig.must(err)
		_, err = stream.Write(data)
		rig.must(errors.Join(err, stream.Close()))
		return out.Bytes()
	}
	rig.write(dir+"/a.tar", newTinyImage("a").ociArchive("a:1"))
	rig.write(dir+"/b.tgz", compress(compression.Gzip, newTinyImage("b").dockerArchive("b:1")))
	rig.write(dir+"/c.tar.zst", compress(compression.Zstd, newTinyImage("c").ociArchive("s.test/c:1")))
	rig.must(os.Symlink(rig.write(t.TempDir()+"/elsewhere", newTinyImage("d").dockerArchive("d")), dir+"/d.tar"))
	rig.watchArchives(dir)
	rig.wantEdition("d", "d")
	rig.must(rig.CollectGarbage(t.Context())) // A collection takes nothing from them.
	for ref, edition := range map[string]string{"a:1": "a", "b:1": "b", "s.test/c:1": "c"} {
		record, err := rig.client.ImageService().Get(t.Context(), rig.wantEdition(ref, edition).Name)
		rig.must(err)
		if record.Labels[importedLabel] == "" {
			t.Errorf("%s has the labels %v", ref, record.Labels)
		}
	}
}

func TestArchiveIsImportedAgainOnlyIfChangedOrLost(t *testing.T) {
	rig := newImageRig(t)
	dir := rig.watchArchives(t.TempDir() + "/made/at/start")
	dir.wantNoReport()
	dir.put("tiny.tar", newTinyImage("first").ociArchive("tiny"))
	dir.wantImport()

	rig.restart()
	dir = rig.watchArchives(dir.path)
	dir.wantNoReport()

	dir.put("tiny.tar", newTinyImage("other").ociArchive("tiny"))
	dir.wantImport()
	rig.ctr("images", "remove", "--sync", rig.wantEdition("tiny", "other").Name)
	rig.wantEdition("tiny", "other")
	dir.wantImport()
}

func TestArchiveThatIsBrokenReplacesNothingAndImportsOnceWhole(t *testing.T) {
	rig := newImageRig(t)
	dir := rig.watchArchives(t.TempDir())
	dir.put("tiny.tar", newTinyImage("first").dockerArchive("tiny"))
	dir.wantImport()

	hollow := newTinyImage("hollow")
	hollow.layer = nil
	dir.put("tiny.tar", hollow.ociArchive("tiny"))
	dir.wantFailure("not found")
	dir.put("tiny.tar", newTinyImage("abandoned").dockerArchive("tiny")[:1500])
	dir.wantFailure("unexpected EOF")
	dir.wantNoReport()
	rig.wantEdition("tiny", "first")

	dir.put("tiny.tar", newTinyImage("second").dockerArchive("tiny"))
	dir.wantImport()
	rig.wantEdition("tiny", "second")
}

func TestArchiveWaitsForContainerd(t *testing.T) {
	rig := newImageRig(t)
	rig.daemon.Kill(t)
	dir := rig.watchArchives(t.TempDir())
	dir.put("tiny.tar", newTinyImage("first").ociArchive("tiny"))
	dir.wantFailure("containerd")
	rig.daemon.Start(t)
	for dir.nextReport().Err != nil {
	}
	rig.wantEdition("tiny", "first")
}

func TestArchiveThatAnyoneCouldWriteIsRefused(t *testing.T) {
	rig, path := newImageRig(t), t.TempDir()
	file := rig.write(path+"/tiny.tar", newTinyImage("first").ociArchive("tiny"))
	rig.must(errors.Join(os.Chmod(path, 0o777), os.Chmod(file, 0o666)))
	dir := rig.watchArchives(path)
	dir.wantFailure(path + " is world-writable")
	rig.must(os.Chmod(path, 0o755))
	dir.wantFailure(file + " is world-writable")
	if _, err := rig.Get(t.Context(), "tiny"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
	rig.must(os.Chmod(file, 0o644))
	dir.wantImport()
}
