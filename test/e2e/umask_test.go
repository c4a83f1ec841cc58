//go:build privileged

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/internal/node"
)

func TestModesDoNotDependOnTheAgentsUmask(t *testing.T) {
	for name, umask := range map[string]int{"077": 0o077, "000": 0} {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				must(t, image.WriteConfigured(n.ImageDir+"/app.tar", "minilet.test/app:1", ocispec.ImageConfig{
					Env: []string{"PATH=/bin", "HOSTNAME=0.0.0.0"}, User: "1000", Volumes: map[string]struct{}{"/srv/data": {}},
				}))
				own := syscall.Umask(umask)
				n.StartAgent()
				syscall.Umask(own)
				pod := n.ApplyPod("app", strings.ReplaceAll(`
					containers:
					- name: main
					  image: minilet.test/app:1
					  command: [sleep, "600"]
					  volumeMounts:
					  - {name: folder, mountPath: /mnt/deep/folder}
					  - {name: file, mountPath: /file}
					  - {name: disk, mountPath: /disk}
					  - {name: memory, mountPath: /memory}
					  - {name: labels, mountPath: /missing, subPath: missing}
					volumes:
					- {name: folder, hostPath: {path: DIR/made/folder, type: DirectoryOrCreate}}
					- {name: file, hostPath: {path: DIR/file, type: FileOrCreate}}
					- {name: disk, emptyDir: {}}
					- {name: memory, emptyDir: {medium: Memory}}
					- {name: labels, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}`, "DIR", n.Dir))
				uid := pod.Await(node.Ready).UID
				expectInside(t, pod, "main", answers{
					"stat -c %a / /mnt/deep/folder /missing /srv/data": "755 755 755 755",
					"stat -c %a /file /disk /memory":                   "644 777 1777",
					"umask; grep Umask /proc/1/status":                 "0022 Umask: 0022",
					"echo $HOSTNAME; hostname":                         "0.0.0.0 app",
				})

				logs := n.LogDir + "/default_app_" + string(uid)
				for path, want := range map[string]fs.FileMode{
					n.StateDir: 0o711, n.RunDir: 0o711, n.Socket(): 0o600, n.Dir + "/made": 0o755, n.LogDir: 0o755, logs: 0o755, logs + "/main/0.log": 0o640,
				} {
					n.Eventually(func() error { _, err := os.Stat(path); return err })
					if info, _ := os.Stat(path); info.Mode().Perm() != want {
						t.Errorf("%s has the mode %o, want %o", path, info.Mode().Perm(), want)
					}
				}
				// What containerd, its shim and the CNI plugins have made is covered too.
				for _, dir := range []string{n.StateDir + "/network", n.RunDir + "/containerd", n.RunDir + "/oci"} {
					var files int
					must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
						switch {
						case os.IsNotExist(err):
							return nil
						case err == nil && info.Name() == "rootfs":
							return filepath.SkipDir
						case err == nil && info.Mode().IsRegular():
							if files++; info.Mode().Perm()&0o022 != 0 {
								t.Errorf("%s has the mode %o", path, info.Mode().Perm())
							}
						}
						return err
					}))
					if files == 0 {
						t.Errorf("%s has no file to check", dir)
					}
				}
			}, node.Stopped, node.PrivateContainerd)
		})
	}
}
