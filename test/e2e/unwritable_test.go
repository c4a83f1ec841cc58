//go:build privileged

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// makeReadOnly covers a folder with a read-only mount of itself, since a disk with open files cannot be remounted.
func makeReadOnly(t *testing.T, dir string) (undo func()) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	must(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	must(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	return func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) }
}

func expectHealth(t *testing.T, path string, status int, text string) {
	t.Helper()
	response, err := http.Get("http://" + metricsAddress + path)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if response.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("%s answered %s, %q; want %d and %q", path, response.Status, body, status, text)
	}
}

// expectUnwritable waits for the node to name a folder below dir, and expects the same of all that speak for the node.
func expectUnwritable(t *testing.T, n *node.Node, dir string) {
	t.Helper()
	const cause = "cannot be written: read-only file system"
	awaitNodeCondition(n, v1.NodeReady, v1.ConditionFalse, dir)
	expectHealth(t, "/readyz", http.StatusServiceUnavailable, cause)
	expectHealth(t, "/healthz", http.StatusOK, "ok")
	doctor := n.Try("", append([]string{"doctor"}, n.AgentFlags()...)...)
	named := slices.ContainsFunc(strings.Split(doctor.Stdout, "\n"), func(line string) bool {
		return strings.HasPrefix(line, "FAULT") && strings.Contains(line, dir) && strings.Contains(line, cause)
	})
	if !named {
		t.Errorf("doctor does not find that %s %s:\n%s", dir, cause, doctor.Stdout)
	}
}

func TestNodeIsNotReadyWhileAFolderIsReadOnly(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		resident := n.ApplyPod("resident", waiter)
		resident.Await(node.Ready)
		dirs := []string{n.LogDir, n.RunDir, filepath.Dir(n.Containerd.Address) + "/root"}
		var undos []func()
		for _, dir := range dirs {
			undos = append(undos, makeReadOnly(t, dir))
		}
		for _, dir := range dirs {
			expectUnwritable(t, n, dir)
		}
		for _, undo := range undos {
			undo()
		}
		awaitNodeCondition(n, v1.NodeReady, v1.ConditionTrue, "")
		expectHealth(t, "/readyz", http.StatusOK, "ok")
		assertNotEvicted(t, n, resident)
	}, node.Flags("--metrics-listen="+metricsAddress))
}

func TestAgentRidesOutAStateDiskThatIsRemountedReadOnly(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		disk := n.MountSmallDisk(16, 2000)
		n.StateDir = disk + "/state"
		fleet := startFleet(t, n, "127.0.0.1")
		n.StartAgent()
		remount := func(flags uintptr) {
			n.Eventually(func() error { return unix.Mount("", disk, "", unix.MS_REMOUNT|flags, "") }) // It is busy during a write.
		}

		remount(unix.MS_RDONLY)
		expectUnwritable(t, n, n.StateDir)
		n.KillAgent()
		n.StartAgent()
		expectUnwritable(t, n, n.StateDir)
		n.Eventually(func() error {
			conditions := fleet.await(nodeReport{}).Node.Status.Conditions
			if !slices.ContainsFunc(conditions, func(c v1.NodeCondition) bool { return strings.Contains(c.Message, n.StateDir+" cannot be written") }) {
				return fmt.Errorf("the last report has the conditions %+v", conditions)
			}
			return nil
		})
		late := n.ApplyPod("late", waiter)
		late.Await(node.Pending)

		remount(0)
		awaitNodeCondition(n, v1.NodeReady, v1.ConditionTrue, "")
		late.Await(node.Ready)

		// A full disk refuses a new file too, but that is no fault of the disk's.
		var stat unix.Statfs_t
		must(t, unix.Statfs(disk, &stat))
		must(t, os.Mkdir(disk+"/ballast", 0o700))
		for i := range stat.Ffree {
			_ = os.WriteFile(fmt.Sprint(disk, "/ballast/", i), nil, 0o600) // The last ones find no inode.
		}
		n.ApplyPod("later", waiter).Await(node.Pending)
		expectHealth(t, "/readyz", http.StatusOK, "ok")
		must(t, os.RemoveAll(disk+"/ballast"))
	}, node.Stopped, node.Flags("--metrics-listen="+metricsAddress))
}
