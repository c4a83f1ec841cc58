//go:build privileged

package volume

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/agent/internal/store/storetest"
	"github.com/minilet/minilet/test/testhost"
)

func TestDeletingAClaimFreesAFullDisk(t *testing.T) {
	testhost.Require(t)
	n, disk := newNode(t), t.TempDir()
	must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=8m,nr_inodes=64"))
	t.Cleanup(func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	n.cfg.StateDir = disk
	n.restart()
	n.declare("data")
	n.completeStore()
	must(t, n.cfg.Store.Save())
	data := n.claimData("shop", "data")
	if err := os.WriteFile(data+"/large", make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	for name := "f"; os.Mkdir(data+"/"+name, 0o700) == nil; name += "f" {
		if len(name) > 64 {
			t.Fatal("the inodes never run out")
		}
	}

	storetest.Remove(t, n.cfg.Store, claimNamed("shop", "data"))
	must(t, n.deleteClaim())
	wantGone(t, data)
	if n.restart(); len(n.cfg.Store.Claims.List("")) > 0 {
		t.Error("the claim is back after a restart")
	}
}
