//go:build vm

package guest_test

import (
	"errors"
	"os"
	"testing"

	"github.com/minilet/minilet/test/vm/guest"
)

func TestPowerCutLosesOnlyWhatWasNotSynced(t *testing.T) {
	const synced, unsynced = "/var/tmp/synced", "/var/tmp/unsynced"
	bootID := read(t, "/proc/sys/kernel/random/boot_id")
	var firstBoot string
	if guest.Resume(t, &firstBoot) == 0 {
		file, err := os.Create(synced)
		if err != nil {
			t.Fatal(err)
		}
		_, err = file.WriteString("kept")
		if err := errors.Join(err, file.Sync(), file.Close(), os.WriteFile(unsynced, []byte("lost"), 0o600)); err != nil {
			t.Fatal(err)
		}
		guest.CutPower(t, bootID)
	}
	if bootID == firstBoot {
		t.Error("the boot ID has not changed")
	}
	if got := read(t, synced); got != "kept" {
		t.Errorf("the synced file holds %q", got)
	}
	if got, _ := os.ReadFile(unsynced); len(got) > 0 {
		t.Errorf("the file that was not synced holds %q", got)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
