package dirs

import (
	"os/exec"
	"testing"
)

func TestUnlockFreesTheLockWhileChildrenStart(t *testing.T) {
	dir := t.TempDir()
	started := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 100 && err == nil; i++ {
			err = exec.CommandContext(t.Context(), "true").Run()
		}
		started <- err
	}()
	for len(started) == 0 {
		unlock, err := Lock(dir)
		if err != nil {
			t.Fatal(err)
		}
		if err := unlock(); err != nil {
			t.Fatal(err)
		}
	}
	if err := <-started; err != nil {
		t.Fatal(err)
	}
}
