package directory

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func TestAddEditAndRemove(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.put("a.yml", podText("web", "v1"))
	f.awaitFile("a.yml", kinds.Valid, "Pod default/web")
	f.write("a.yml", podText("web", "v2"))
	f.awaitPod("web", "v2 in a.yml")
	f.must(os.Remove(f.path("a.yml")))
	f.expectChanges("web=v1 in a.yml", "web=v2 in a.yml", "web=")
	f.stop()
	f.start()
	if records := f.store.Entries(store.Directory); len(f.files)+len(records) > 0 {
		t.Errorf("left behind: files %v, records %v", f.files, records)
	}
}

func TestBackupsAndDotFilesAreNotRead(t *testing.T) {
	f := running(t)
	for _, name := range []string{"a.yaml-bak", "a.yaml~", ".a.yaml", ".git/a.yaml"} {
		f.write(name, podText("copy", "v1"))
	}
	f.put("a.yaml", podText("web", "v2"))
	f.directory.Rescan()
	f.expectChanges("web=v2 in a.yaml")
}

func TestAnEditorsSaveChangesNothingUnlessTheSpecDid(t *testing.T) {
	f := running(t)
	f.move("a.yaml", "a.yaml~")
	f.write("a.yaml", "# a comment\n"+podText("web", "v1"))
	f.expectChanges()
}

func TestMovingBetweenFilesIsNoRemoval(t *testing.T) {
	f := running(t)
	f.move("a.yaml", "b.yaml")
	f.awaitPod("web", "v1 in b.yaml")
	f.put("b.yaml", "# moved\n")
	f.put("c.yaml", podText("web", "v1"))
	f.expectChanges("web=v1 in b.yaml", "web=v1 in c.yaml")
}

func TestATruncatedFileKeepsItsPod(t *testing.T) {
	f := running(t)
	f.must(os.Truncate(f.path("a.yaml"), 0))
	f.awaitFile("a.yaml", kinds.Stale, "is empty")
	f.expectChanges()
	f.write("a.yaml", podText("web", "v1"))
	f.awaitFile("a.yaml", kinds.Valid, "")
	f.expectChanges()
}

func TestAValidFirstHalfIsNotTakenWhileTheFileIsOpen(t *testing.T) {
	f := running(t)
	file, err := os.Create(f.path("a.yaml"))
	f.must(err)
	_, err = file.WriteString(strings.TrimSuffix(podText("web", "v"), "\n"))
	f.must(err)
	f.put("later.yaml", podText("later", "v1"))
	f.awaitPod("later", "v1 in later.yaml")
	_, err = file.WriteString("2\n")
	f.must(err)
	f.must(file.Close())
	f.expectChanges("later=v1 in later.yaml", "web=v2 in a.yaml")
}

func TestASlowWriterOfANewFileHoldsUpARemoval(t *testing.T) {
	f := running(t)
	file, err := os.Create(f.path("b.yaml"))
	f.must(err)
	_, err = file.WriteString("# rendering\n")
	f.must(err)
	f.must(os.Remove(f.path("a.yaml")))
	time.Sleep(settleTime + time.Second) // the writer's slowness
	_, err = file.WriteString(podText("web", "v1"))
	f.must(err)
	f.must(file.Close())
	f.expectChanges("web=v1 in b.yaml")
}

func TestABrokenFileKeepsItsLastGoodVersionThroughRenamesAndRestarts(t *testing.T) {
	f := running(t)
	f.put("a.yaml", podText("web", "v2")+"    workdir: /\n")
	f.awaitFile("a.yaml", kinds.Stale, "a.yaml:9: spec.containers[0].workdir")
	f.move("a.yaml", "b.yaml")
	f.expectChanges("web=v1 in b.yaml")
	f.stop()
	f.start()
	if f.pods["web"] != "v1 in b.yaml" || f.files["b.yaml"].State != kinds.Stale {
		t.Errorf("after a restart: %v, %v", f.pods, f.files)
	}
}

func TestWhatWasRemovedWhileDownIsNotDelivered(t *testing.T) {
	f := running(t)
	f.stop()
	f.must(os.Remove(f.path("a.yaml")))
	if f.start(); len(f.pods)+len(f.files) > 0 {
		t.Errorf("got %v, %v", f.pods, f.files)
	}
}

func TestTheIncumbentOutlastsADuplicateAcrossRestarts(t *testing.T) {
	f := running(t)
	for i := range 5 { // records are loaded in no particular order
		f.put(fmt.Sprintf("%d.yaml", i), podText("web", "v2"))
	}
	f.awaitFile("4.yaml", kinds.Invalid, "Pod default/web is already declared in a.yaml")
	f.stop()
	if f.start(); f.pods["web"] != "v1 in a.yaml" {
		t.Errorf("after a restart: %v", f.pods)
	}
	for _, name := range []string{"1", "2", "3", "4", "a"} {
		f.must(os.Remove(f.path(name + ".yaml")))
	}
	f.expectChanges("web=v2 in 0.yaml")
	f.awaitFile("0.yaml", kinds.Valid, "")
}

func TestAMissingDirectoryStopsNothing(t *testing.T) {
	f := running(t)
	f.must(os.RemoveAll(f.root))
	f.awaitFile(".", kinds.Invalid, "no such file")
	f.stop()
	if f.start(); f.pods["web"] != "v1 in a.yaml" || f.complete {
		t.Errorf("after a restart: %v, complete %v", f.pods, f.complete)
	}
	f.write("../new/a.yaml", podText("web", "v1"))
	f.move("../new", ".")
	f.expectChanges()
	if _, stillInvalid := f.files["."]; stillInvalid || !f.complete {
		t.Errorf("files %v, complete %v", f.files, f.complete)
	}
}

func TestAnotherFolderWithoutManifestsStopsNothingUntilItIsMarked(t *testing.T) {
	f := running(t)
	f.stop()
	f.move(".", "../away")
	f.must(os.Mkdir(f.root, 0o755))
	if f.start(); f.pods["web"] != "v1 in a.yaml" || f.complete {
		t.Errorf("got %v, complete %v", f.pods, f.complete)
	}
	f.awaitFile(".", kinds.Invalid, "is its disk mounted?")
	f.write(emptyMarker, "")
	f.awaitPod("web", "")
}

func TestASubfolderThatIsMadeAnewLosesWhatItHeld(t *testing.T) {
	f := newFixture(t)
	f.write("sub/a.yaml", podText("web", "v1"))
	f.start()
	f.move("sub", "../away")
	f.write("sub/.gitkeep", "")
	f.awaitPod("web", "")
}

func TestAKeptObjectOutlastsARestart(t *testing.T) {
	f := running(t)
	f.must(os.Remove(f.path("a.yaml")))
	f.put("b.yaml", podText("web", "v1")+"    workdir: /\n")
	f.awaitPod("web", "v1 in b.yaml")
	f.stop()
	if f.start(); f.pods["web"] != "v1 in b.yaml" || !strings.HasPrefix(f.refusals["web"], "b.yaml:9: ") {
		t.Errorf("after a restart: %v, %v", f.pods, f.refusals)
	}
	f.put("a.yaml", podText("web", "v2"))
	f.expectChanges("web=v2 in a.yaml")
}

func TestSubfoldersAndLinksAreReadAndWatched(t *testing.T) {
	f := newFixture(t)
	f.write("../outside/a.yaml", podText("a", "v1"))
	f.start()
	f.link("../outside", "linked")
	f.awaitPod("a", "v1 in linked/a.yaml")
	f.put("../outside/a.yaml", podText("a", "v2"))
	f.awaitPod("a", "v2 in linked/a.yaml")

	f.link("../elsewhere/target", "b.yaml")
	f.awaitFile("b.yaml", kinds.Invalid, "link's target")
	f.write("../elsewhere/target", podText("b", "v1"))
	f.awaitPod("b", "v1 in b.yaml")
	f.put("../elsewhere/target", podText("b", "v2"))
	f.awaitPod("b", "v2 in b.yaml")

	f.write("x/y/c.yaml", podText("c", "v1"))
	f.awaitPod("c", "v1 in x/y/c.yaml")
	f.move("x", "z")
	f.awaitPod("c", "v1 in z/y/c.yaml")
	f.put("z/y/c.yaml", podText("c", "v2"))
	f.awaitPod("c", "v2 in z/y/c.yaml")

	f.must(os.Remove(f.path("linked")))
	f.awaitPod("a", "")
	f.link("../..", "z/y/loop")
	f.awaitFile("z/y/loop", kinds.Valid, "leads back")
	f.link("self.yaml", "self.yaml")
	f.awaitFile("self.yaml", kinds.Invalid, "too many levels")
}

func TestAConfigMapStyleSwapIsOneEdit(t *testing.T) {
	f := newFixture(t)
	f.write("..1/a.yaml", podText("web", "v1"))
	f.link("..1", "..data")
	f.link("..data/a.yaml", "a.yaml")
	f.start()
	for _, n := range []int{2, 3} {
		f.write(fmt.Sprintf("..%d/a.yaml", n), podText("web", fmt.Sprint("v", n)))
		f.link(fmt.Sprint("..", n), "..next")
		f.move("..next", "..data")
		f.must(os.RemoveAll(f.path(fmt.Sprint("..", n-1))))
		f.awaitPod("web", fmt.Sprintf("v%d in a.yaml", n))
	}
	f.expectChanges("web=v2 in a.yaml", "web=v3 in a.yaml")
}

func TestWorldWritableFilesAndFoldersAreRefused(t *testing.T) {
	f := running(t)
	f.must(os.Chmod(f.path("a.yaml"), 0o666))
	f.write("a.yaml", podText("web", "v2"))
	f.awaitFile("a.yaml", kinds.Stale, "writable by everyone")
	f.must(os.Chmod(f.root, 0o777))
	f.awaitFile(".", kinds.Invalid, "writable by everyone")
	f.put("b.yaml", podText("intruder", "v1"))
	f.must(os.Remove(f.path("b.yaml")))
	f.must(os.Chmod(f.root, 0o755))
	f.expectChanges()
	f.must(os.Chmod(f.path("a.yaml"), 0o644))
	f.awaitPod("web", "v2 in a.yaml")
}

func TestRescanFindsAChangeThatSentNoEvent(t *testing.T) {
	f := running(t)
	unwatched := filepath.Join(t.TempDir(), "hard-link")
	f.must(os.Link(f.path("a.yaml"), unwatched))
	f.must(os.WriteFile(unwatched, []byte(podText("web", "v2")), 0o644))
	f.directory.Rescan()
	f.awaitPod("web", "v2 in a.yaml")
}

func TestAnEditSurvivesAnOverflowOfEvents(t *testing.T) {
	f := newFixture(t)
	setting, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	f.must(err)
	capacity, err := strconv.Atoi(strings.TrimSpace(string(setting)))
	f.must(err)
	f.write(".0", "")
	f.write(".1", "")

	f.start()
	resume := f.stall()
	for i := range capacity + 5000 { // fsnotify has a buffer too; the kernel merges an event with an equal one before it
		f.must(os.Chmod(f.path(fmt.Sprint(".", i%2)), 0o600))
	}
	f.put("a.yaml", podText("web", "v1"))
	resume()
	f.awaitPod("web", "v1 in a.yaml")
}

func TestCheckReadsAFolderAsADirectoryDoes(t *testing.T) {
	f := newFixture(t)
	f.write("a.yaml", webPod)
	f.write("sub/b.json", webPod)
	f.write("notes.txt", "not read")
	files, err := Check([]string{f.root, f.path("missing.yaml")}, Options{})
	f.must(err)
	got := map[string]string{}
	for _, file := range files {
		got[filepath.Base(file.Name)] = strings.ReplaceAll(fmt.Sprint(len(file.Objects), file.Errors), f.root+"/", "")
	}
	if want := map[string]string{
		"a.yaml":       "1 []",
		"b.json":       "0 [sub/b.json:1: metadata.name: Pod default/web is already declared in a.yaml]",
		"missing.yaml": "0 [missing.yaml: cannot be read: no such file or directory]",
	}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// BenchmarkEdit times a rename into place until its delivery, which should not depend on the number of files.
func BenchmarkEdit(b *testing.B) {
	for _, files := range []int{10, 1000} {
		b.Run(fmt.Sprint(files, "-files"), func(b *testing.B) {
			f := newFixture(b)
			for i := range files {
				f.write(fmt.Sprint(i, ".yaml"), podText(fmt.Sprint("p", i), "v"))
			}
			f.start()
			f.stop() // so that the first records are written before the clock starts
			f.start()
			for i := 0; b.Loop(); i++ {
				f.put("0.yaml", podText("p0", fmt.Sprint("v", i)))
				f.awaitPod("p0", fmt.Sprintf("v%d in 0.yaml", i))
			}
		})
	}
}
