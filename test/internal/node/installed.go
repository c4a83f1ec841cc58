package node

import (
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

// Installed returns the node of the machine's own minilet service, which has the default folders. It is for the VM.
//
// It holds no state, so a test can ask again after a reboot. systemd runs the agent and containerd: use
// systemctl, and none of the methods that start, stop or clear them.
func Installed(t testing.TB, options ...Option) *Node {
	t.Helper()
	testhost.Require(t)
	n := &Node{
		Manifests: "/etc/minilet/manifests", StateDir: "/var/lib/minilet", RunDir: "/run/minilet",
		LogDir: "/var/log/pods", ImageDir: "/var/lib/minilet/images", Dir: "/var/lib/node",
		t: t, config: "/etc/minilet/minilet.yaml",
	}
	for _, option := range options {
		option(n)
	}
	if !n.private {
		n.Containerd = &testhost.Daemon{Address: "/run/containerd/containerd.sock"}
	}
	n.api = socketClient(n.Socket())
	return n
}
