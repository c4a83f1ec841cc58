package directory

import (
	"testing"
	"time"
)

func TestRunIsAtWorkWhileItWaitsForTheStoreAndAtRestAfterwards(t *testing.T) {
	const noPatience = -1 // any work counts as a hang
	f := running(t)
	resume := f.stall()
	for deadline := time.Now().Add(20 * time.Second); f.directory.heartbeat.Check("manifest", noPatience) == nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Error("a write that hangs would go unnoticed")
			break
		}
	}
	resume()
	f.awaitPod("stall", "v1 in stall.yaml")
	f.stop()
	f.must(f.directory.heartbeat.Check("manifest", noPatience))
}
