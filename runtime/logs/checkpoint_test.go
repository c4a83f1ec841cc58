package logs

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/minilet/minilet/runtime/versioned"
)

// firstFormat copies what a release has stored. Never edit those files: a new format gets a folder beside them.
func firstFormat(t *testing.T) (cfg Config, checkpointFile *os.File) {
	cfg = testConfig(t, 0, 0)
	check(t, os.CopyFS(filepath.Dir(cfg.SpoolDir), os.DirFS("testdata/v1")))
	checkpointFile, err := os.OpenFile(cfg.spoolBase(testRun)+checkpointSuffix, os.O_RDWR, 0)
	check(t, err)
	t.Cleanup(func() { checkpointFile.Close() })
	return cfg, checkpointFile
}

func TestFirstFormatOpensWholeAndItsCopyingGoesOn(t *testing.T) {
	cfg, file := firstFormat(t)
	want := checkpoint{Version: 1, LogSize: 94, Copied: [...]int64{15, 7}, Reserved: [...]int64{262144, 262145}}
	if got, found, err := loadCheckpoint(file); got != want || !found || err != nil {
		t.Fatalf("the checkpoint reads as %+v, %t, %v", got, found, err)
	}
	m := open(t, cfg)
	awaitLastLine(t, m, "spooled\n")
	sameText(t, read(t, m, testRun, ReadOptions{}), "rotated\nwarned\ncopied\nuncounted\nspooled\n")
}

func TestCheckpointOfALaterReleaseIsRefused(t *testing.T) {
	cfg, file := firstFormat(t)
	_, err := file.Write([]byte{checkpointVersion + 1})
	check(t, err)
	if _, err := Open(cfg); !errors.Is(err, versioned.ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func TestCheckpointWithAnImpossibleOffsetCountsAsDamaged(t *testing.T) {
	cfg, file := firstFormat(t)
	check(t, checkpoint{LogSize: -1}.save(file))
	m := open(t, cfg)
	check(t, m.Finish(testRun))
	sameText(t, read(t, m, testRun, ReadOptions{}), "rotated\nwarned\ncopied\nuncounted\nspooled\n")
}
