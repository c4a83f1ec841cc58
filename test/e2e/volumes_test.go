//go:build privileged

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/minilet/minilet/test/internal/node"
)

func TestEmptyDirsAreSharedAndLastAsLongAsThePod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		pod := n.ApplyPod("web", `
			initContainers:
			- name: setup
			  command: [sh, -c, "echo kept | tee /disk/file /memory/file"]
			  securityContext: {runAsUser: 1000}
			  volumeMounts: [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory}]
			containers:
			- name: main
			  args: [wait]
			  env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
			  volumeMounts:
			  - {name: disk, mountPath: /disk}
			  - {name: memory, mountPath: /memory}
			  - {name: disk, mountPath: /read-only, readOnly: true}
			  - {name: disk, mountPath: /etc/file, subPath: file}
			  - {name: disk, mountPath: /own, subPathExpr: pods/$(POD)}
			volumes:
			- {name: disk, emptyDir: {}}
			- {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}`)
		first := pod.Await(node.Ready)
		pod.AwaitMarks("main start")
		pod.Exec("main", "echo mine >/own/note; touch /layer")
		must(t, unix.Kill(pod.PID("main"), unix.SIGKILL))
		pod.Await(node.Restarted("main", 1), node.Ready)
		expectInside(t, pod, "main", answers{
			"cat /disk/file /memory/file /read-only/file /etc/file": "kept kept kept kept",
			"cat /own/note /disk/pods/web/note":                     "mine mine",
			"test -e /layer || echo gone":                           "gone",
			"df -k /memory | awk 'END {print $2}'":                  "1024",
			fileSystemOf("/memory"):                                 "tmpfs",
			writable("/read-only/new"):                              "no",
		})

		n.Minilet("delete", "pod", "web")
		pod.Await(node.Replacing(first), node.Ready)
		expectInside(t, pod, "main", answers{"ls /own": ""})
	})
}

func TestMountsInsideAConfigMapOutlastItsUpdates(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {key: %s}}"
		n.Apply("app.yaml", fmt.Sprintf(configMap, "old"))
		pod := n.ApplyPod("web", `
			containers:
			- name: main
			  args: [wait]
			  volumeMounts:
			  - {name: app, mountPath: /app}
			  - {name: cache, mountPath: /app/conf/cache}
			  - {name: app, mountPath: /app/conf/first, subPath: conf/key}
			volumes:
			- {name: app, configMap: {name: app, items: [{key: key, path: conf/key}]}}
			- {name: cache, emptyDir: {}}`)
		pod.Await(node.Ready)
		pod.Exec("main", "echo kept >/app/conf/cache/file")
		n.KillAgent()
		n.StartAgent()
		n.Apply("app.yaml", fmt.Sprintf(configMap, "new"))
		awaitInside(pod, "main", "grep -qx new /app/conf/key && test $(ls -d /app/..2* | wc -l) = 1") // the old version has gone
		expectInside(t, pod, "main", answers{"cat /app/conf/cache/file /app/conf/first": "kept old"})
	})
}

func TestMountInsideAConfigMapConcernsOnlyItsOwnContainer(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Apply("app.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {key: template}}")
		pod := n.ApplyPod("web", `
			initContainers:
			- name: render
			  command: [sh, -c, 'sed s/template/rendered/ /in/conf/key >/out/key']
			  volumeMounts: [{name: app, mountPath: /in}, {name: out, mountPath: /out}]
			containers:
			- name: main
			  args: [wait]
			  volumeMounts:
			  - {name: app, mountPath: /app}
			  - {name: out, mountPath: /app/conf/key, subPath: key}
			  - {name: app, mountPath: /part, subPath: conf}
			  - {name: out, mountPath: /part/out}
			volumes:
			- {name: app, configMap: {name: app, items: [{key: key, path: conf/key}]}}
			- {name: out, emptyDir: {}}`)
		pod.Await(node.Ready)
		expectInside(t, pod, "main", answers{"cat /app/conf/key": "rendered", "cat /part/key": "template", "cat /part/out/key": "rendered"})
	})
}

func TestEveryTypeOfHostPathIsChecked(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.WriteFile("host/file", "content")
		listener, err := net.Listen("unix", n.Dir+"/host/socket")
		must(t, err)
		defer listener.Close()
		must(t, unix.Mknod(n.Dir+"/host/block", unix.S_IFBLK, 0)) // Number 0 is no device at all.

		var mounts, volumes []string
		for kind, path := range map[string]string{
			"": "untyped", "Directory": "late", "DirectoryOrCreate": "made/deep", "File": "file", "FileOrCreate": "new",
			"Socket": "socket", "BlockDevice": "block", "CharDevice": "null",
		} {
			name := strings.ToLower("v" + kind)
			mounts = append(mounts, fmt.Sprintf("{name: %s, mountPath: /host/%s}", name, path))
			volumes = append(volumes, fmt.Sprintf("{name: %s, hostPath: {path: %s/host/%s, type: %q}}", name, n.Dir, path, kind))
		}
		must(t, os.Symlink("/dev/null", n.Dir+"/host/null"))
		pod := n.ApplyPod("web", fmt.Sprintf("{containers: [{name: main, args: [wait], volumeMounts: [%s]}], volumes: [%s]}",
			strings.Join(mounts, ","), strings.Join(volumes, ",")))
		wrong := n.ApplyPod("wrong", `{containers: [{name: main}], volumes: [{name: v, hostPath: {path: `+n.Dir+`/host/file, type: Socket}}]}`)

		wrong.AwaitEvent("FailedMount", "host/file")
		pod.AwaitEvent("FailedMount", "host/late")
		must(t, os.Mkdir(n.Dir+"/host/late", 0o755))
		pod.Await(node.Ready)
		expectInside(t, pod, "main", answers{
			"cd /host; stat -c %A untyped made/deep new":         "drwxr-xr-x drwxr-xr-x -rw-r--r--",
			"cd /host; stat -c %A socket block null | cut -c 1":  "s b c",
			"cat /host/file; echo written >/host/made/deep/file": "content",
		})
		if len(wrong.Timeline()) > 0 {
			t.Error("a pod has started with a host path of the wrong type")
		}
		n.Clear()
		if got := n.ReadFile(n.Dir + "/host/made/deep/file"); got != "written\n" {
			t.Errorf("the pod has left %q on the host", got)
		}
	})
}

func TestMountsPropagateOnlyAsAsked(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		shared := n.Dir + "/shared"
		mount := func(name string) {
			must(t, errors.Join(os.MkdirAll(shared+name, 0o755), unix.Mount("tmpfs", shared+name, "tmpfs", 0, "size=64k")))
			t.Cleanup(func() { must(t, unix.Unmount(shared+name, unix.MNT_DETACH)) })
			must(t, os.WriteFile(shared+name+"/file", nil, 0o644))
		}
		mount("/early")
		pod := n.ApplyPod("web", `
			containers:
			- name: main
			  args: [wait]
			  volumeMounts:
			  - {name: host, mountPath: /none}
			  - {name: host, mountPath: /follows, mountPropagation: HostToContainer}
			  - {name: host, mountPath: /shallow, readOnly: true}
			  - {name: host, mountPath: /deep, readOnly: true, recursiveReadOnly: Enabled}
			  - {name: scratch, mountPath: /scratch, mountPropagation: HostToContainer}
			- name: mounter
			  args: [wait]
			  securityContext: {privileged: true}
			  volumeMounts:
			  - {name: scratch, mountPath: /scratch, mountPropagation: Bidirectional}
			  - {name: host, mountPath: /host}
			volumes:
			- {name: host, hostPath: {path: `+shared+`}}
			- {name: scratch, emptyDir: {}}`)
		pod.Await(node.Ready)
		mount("/late")
		pod.Exec("mounter", "mkdir /scratch/bound; mount --bind /host/early /scratch/bound")
		expectInside(t, pod, "main", answers{
			"ls /none/late":                 "",
			"ls /follows/late":              "file",
			"ls /scratch/bound":             "file",
			writable("/shallow/early/file"): "yes",
			writable("/deep/early/file"):    "no",
		})

		n.Clear()
		if _, err := os.Stat(shared + "/early/file"); err != nil {
			t.Errorf("the emptyDir's removal has reached through the mount in it: %v", err)
		}
	})
}

func TestFSGroupOwnsTheVolumesButNotTheHost(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applySecret(n, "login", `{password: first}`)
		pod := n.ApplyPod("web", `
			securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000}
			containers:
			- name: main
			  args: [wait]
			  volumeMounts:
			  - {name: disk, mountPath: /disk}
			  - {name: disk, mountPath: /part, subPath: a/b}
			  - {name: memory, mountPath: /memory}
			  - {name: login, mountPath: /login}
			volumes:
			- {name: disk, emptyDir: {}}
			- {name: memory, emptyDir: {medium: Memory}}
			- {name: login, secret: {secretName: login, defaultMode: 0400}}`)
		pod.Await(node.Ready)
		applySecret(n, "login", `{password: second}`)
		awaitInside(pod, "main", "grep -q second /login/password")
		expectInside(t, pod, "main", answers{
			"for f in /disk/f /part/f /memory/f; do touch $f; stat -c %g $f; done": "2000 2000 2000",
			"stat -Lc '%a %g' /login/password":                                     "440 2000",
			"stat -c %g /timeline":                                                 "0",
		})
	})
}

func TestSubPathCannotLeaveItsVolume(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		outside := n.Dir + "/outside"
		n.WriteFile("outside/private", "")
		pod := n.ApplyPod("links", `
			initContainers:
			- name: setup
			  command: [sh, -ec, "cd /v; mkdir real; touch real/own; ln -s real inside; ln -s `+outside+` absolute; ln -s ../../../../../outside relative"]
			  volumeMounts: [{name: v, mountPath: /v}]
			containers:
			- {name: absolute, volumeMounts: [{name: v, mountPath: /v, subPath: absolute}]}
			- {name: relative, volumeMounts: [{name: v, mountPath: /v, subPath: relative/new}]}
			- {name: expanded, env: [{name: UP, value: ..}], volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(UP)/x}]}
			- {name: inside, args: [wait], volumeMounts: [{name: v, mountPath: /v, subPath: inside}]}
			volumes: [{name: v, emptyDir: {}}]`)
		expectWaiting(t, pod, "absolute", "CreateContainerConfigError", "leads out of the volume")
		expectWaiting(t, pod, "relative", "CreateContainerConfigError", "leads out of the volume")
		expectWaiting(t, pod, "expanded", "CreateContainerConfigError", `".."`)
		pod.Await(node.Started("inside"))
		expectInside(t, pod, "inside", answers{"ls /v": "own"})
		pod.Remove()

		// The folder and the link change places all the while, so some starts meet a swap in the middle of the mount.
		volume := n.Dir + "/swapped"
		n.WriteFile("swapped/part/own", "")
		must(t, os.Symlink(outside, volume+"/link"))
		swapped := n.ApplyPod("swapped", `
			containers: [{name: main, command: [sh, -c, "ls /v >>/timeline/seen"], volumeMounts: [{name: v, mountPath: /v, subPath: part}]}]
			volumes: [{name: v, hostPath: {path: `+volume+`}}]`)
		stop := keepSwapping(volume+"/part", volume+"/link")
		swapped.Await(node.Restarted("main", 3))
		must(t, stop())
		if seen := n.ReadFile(swapped.Dir() + "/seen"); strings.Contains(seen, "private") || !strings.Contains(seen, "own") {
			t.Errorf("the container has seen:\n%s", seen)
		}
		if entries, _ := os.ReadDir(outside); len(entries) != 1 {
			t.Errorf("the folder outside now holds %v", entries)
		}
	})
}

// keepSwapping has two paths change places and back, and then rest briefly, until it is stopped.
func keepSwapping(a, b string) (stop func() error) {
	result := make(chan error)
	go func() {
		var err error
		for {
			for range 20 {
				err = cmp.Or(err, unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE))
			}
			select {
			case result <- err:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() error { return <-result }
}
