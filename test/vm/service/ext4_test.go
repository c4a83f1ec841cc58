//go:build vm

package service

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// lookPeriod is how often the agent looks at its disks.
const lookPeriod = 5 * time.Second

// Depending on the kernel, ext4 goes read-only, shuts down or only stops its journal, and the mount may still say "rw".
func TestExt4ErrorMakesTheNodeNotReadyUntilTheDiskIsMended(t *testing.T) {
	const (
		image, disk = "/var/lib/ext4.img", "/var/lib/ext4"
		fault       = disk + "/logs cannot be written"
		mount       = "mount -o loop,errors=remount-ro " + image + " " + disk
		ready       = `minilet get nodes -o 'jsonpath={.items[0].status.conditions[?(@.type=="Ready")].status}'`
	)
	h := attach(t, system)
	h.sh("mkdir " + disk + "; mke2fs -q -t ext4 " + image + " 16M; " + mount + "; mkdir " + disk + "/logs")
	t.Cleanup(func() { h.sh("umount " + disk + " || true; rm -r " + image + " " + disk) })
	h.configure("log-dir: " + disk + "/logs")
	h.sh("systemctl start minilet")
	h.awaitOutput(ready, "True")
	agent := h.sh(show("MainPID"))

	// An idle node, so that only the signs of the error can give it away.
	device := strings.TrimPrefix(h.sh("findmnt -n -o SOURCE "+disk), "/dev/")
	written := "sync -f " + disk + "; cat /sys/fs/ext4/" + device + "/session_write_kbytes"
	h.Eventually(func() error {
		before := h.sh(written)
		time.Sleep(lookPeriod + time.Second)
		if after := h.sh(written); after != before {
			return fmt.Errorf("an idle node writes: from %s to %s KiB", before, after)
		}
		return nil
	})
	h.sh("echo test >/sys/fs/ext4/" + device + "/trigger_fs_error")
	t.Log("after the error, the mount says", h.sh("findmnt -n -o OPTIONS "+disk+"; uname -r"))
	h.awaitOutput(ready, "False")
	h.awaitOutput(show("StatusText")+" | grep -o '"+fault+"' || true", fault)
	h.sh("curl -s --unix-socket " + h.Socket() + " http://minilet/readyz | grep '" + fault + "'")
	h.sh("curl -sf --unix-socket " + h.Socket() + " http://minilet/healthz")
	h.sh("minilet doctor | grep 'FAULT.*" + fault + "'")

	h.sh("umount " + disk + "; e2fsck -p " + image + " || test $? = 1; " + mount)
	h.awaitOutput(ready, "True")
	h.awaitOutput(show("StatusText"), "0 of 0 pods ready")
	if now := h.sh(show("MainPID")); now != agent {
		t.Errorf("the agent was restarted, from PID %s to %s", agent, now)
	}
}
