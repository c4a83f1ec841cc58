//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// onSmallDisk tells a story on a node that has all its files on a disk of 300 MiB and 20,000 inodes.
func onSmallDisk(t *testing.T, story func(n *node.Node, disk string), flags ...string) {
	t.Helper()
	node.Run(t, func(n *node.Node) {
		disk := n.UseSmallDisk(300, 20_000)
		n.StartAgent()
		story(n, disk)
	}, node.Stopped, node.PrivateContainerd, quickToClear, node.Flags(flags...))
}

func TestOnlyThePodThatFillsTheDiskGoesAndItReturns(t *testing.T) {
	for name, c := range map[string]struct{ script, signal string }{
		"layer":                     {"fallocate -l 190M /big", "imagefs.available<100Mi"},
		"emptyDir":                  {"fallocate -l 190M /scratch/big", "nodefs.available<33%"},
		"deleted from the layer":    {"exec 3>/big; rm /big; fallocate -l 190M /proc/self/fd/3", "imagefs.available<100Mi"},
		"deleted from the emptyDir": {"exec 3>/scratch/big; rm /scratch/big; fallocate -l 190M /proc/self/fd/3", "nodefs.available<100Mi"},
		"inodes":                    {"cd /scratch; seq 12000 | xargs touch", "nodefs.inodesFree<50%"},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallDisk(t, func(n *node.Node, _ string) {
				idle := n.ApplyPod("idle", waiter)
				filler := n.ApplyPod("filler", `
					priority: 10
					volumes: [{name: scratch, emptyDir: {}}]
					containers:
					- name: main
					  command: [sh, -c, "until rm /timeline/go; do sleep 0.1; done 2>/dev/null; `+c.script+`; sleep 1000"]
					  resources: {limits: {cpu: 500m, memory: 400Mi}}
					  volumeMounts: [{name: scratch, mountPath: /scratch}]`)
				idle.Await(node.Ready)
				first := filler.Await(node.Ready)
				filler.Switch("go", true)
				signal, _, _ := strings.Cut(c.signal, "<")
				filler.AwaitEvent("Evicted", "low on ephemeral-storage: "+signal)
				filler.Await(node.Replacing(first), node.Ready)
				assertNotEvicted(t, n, idle)
			}, "--eviction-hard="+c.signal)
		})
	}
}

// The logs of a pod that has ended go in the same pass that decides about evictions, and so show that it has been made.
func TestDiskFullOfOtherDataEvictsNobody(t *testing.T) {
	onSmallDisk(t, func(n *node.Node, disk string) {
		writer := n.ApplyPod("writer", `containers: [{name: main, command: [sh, -c, "fallocate -l 10M /big; echo written; sleep 1000"]}]`)
		ended := n.ApplyPod("ended", `
			restartPolicy: Never
			containers: [{name: main, args: [log=50000]}]`)
		writer.AwaitLog("main", "written")
		ended.Await(node.Succeeded)

		undo := n.FillDisk(disk, 40)
		awaitNodeCondition(n, v1.NodeDiskPressure, v1.ConditionTrue, "")
		ended.AwaitEvent("LogsRemoved", "low on disk")
		late := n.ApplyPod("late", waiter)
		late.Await(refused("DiskPressure", "nodefs.available was"))
		undo()
		late.Await(node.Ready)
		assertNotEvicted(t, n, writer)
	}, "--eviction-hard=nodefs.available<100Mi")
}

// Dead containers and a run directory that has forgotten the boot stand in for the reboot.
func TestPressureAtBootKeepsOutOnlyNewPods(t *testing.T) {
	onSmallDisk(t, func(n *node.Node, disk string) {
		resident := n.ApplyPod("resident", waiter)
		resident.Await(node.Ready)
		process := resident.PID("main")
		n.KillAgent()
		must(t, unix.Kill(process, unix.SIGKILL))
		must(t, os.Remove(n.RunDir+"/boot"))
		n.FillDisk(disk, 40)
		late := n.ApplyPod("late", waiter)

		n.StartAgent()
		late.Await(refused("DiskPressure", "against a hard threshold of 100Mi, on the file system of "+n.StateDir+". Free some, or change --eviction-hard"))
		back := resident.Await(node.Restarted("main", 1), node.Ready)
		if exit := node.LastExit(back, "main"); exit.Message != "The host went down." {
			t.Errorf("the agent saw no reboot: %+v", exit)
		}
	}, "--eviction-hard=nodefs.available<100Mi")
}

func TestOnlyImagesThatCanBeSparedAreDeleted(t *testing.T) {
	for name, flags := range map[string][]string{
		"under pressure": {"--eviction-hard=imagefs.available<100Mi"},
		"by the marks":   {"--image-gc-high-threshold=70", "--image-gc-low-threshold=10", "--minimum-image-ttl-duration=0s"},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallDisk(t, func(n *node.Node, disk string) {
				registry := testhost.Registry(t, "", "")
				archive := n.Dir + "/small.tar"
				must(t, image.Write(archive, "minilet.test/by-hand:1"))
				n.AwaitEvent(node.Name, "Imported", testhost.Image) // two imports of one layer at once would share an ingest
				n.Ctr("images", "import", archive)
				pulled := func(name string) string { return registry.Host + "/" + name + ":1" }
				var pullers []*node.Pod
				for _, name := range []string{"waiting", "scheduled", "unused"} {
					registry.Push(t, testhost.ImageArchive(t), name, "1")
					puller := n.ApplyPod("pull-"+name, fmt.Sprintf("restartPolicy: Never\ncontainers: [{name: main, image: %q}]", pulled(name)))
					puller.Await(node.Succeeded)
					pullers = append(pullers, puller)
				}
				n.Apply("cron.yaml", fmt.Sprintf(`
					apiVersion: batch/v1
					kind: CronJob
					metadata: {name: yearly}
					spec:
					  schedule: "@yearly"
					  suspend: true
					  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: %q}]}}}}`, pulled("scheduled")))
				n.ApplyPod("waiting", fmt.Sprintf("containers: [{name: main, image: %q, resources: {requests: {cpu: 9999}}}]", pulled("waiting"))).Await(node.Pending)
				for _, puller := range pullers {
					puller.Remove()
					puller.AwaitGone()
				}

				n.FillDisk(disk, 40)
				n.AwaitEvent(node.Name, "ImageRemoved", pulled("unused")) // the newest, so the others have had their turn
				left := n.Ctr("images", "list", "--quiet")
				for _, kept := range []string{pulled("waiting"), pulled("scheduled"), testhost.Image, "minilet.test/by-hand:1"} {
					if !strings.Contains(left, kept) {
						t.Errorf("%s is not among the images that are left:\n%s", kept, left)
					}
				}
				if strings.Contains(left, pulled("unused")) {
					t.Errorf("the unused image is left:\n%s", left)
				}
			}, flags...)
		})
	}
}

// The logs go after the images, and so show that those have had their turn.
func TestImagesStayWhenAnotherDiskIsFull(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		disk := n.UseSmallDisk(300, 20_000)
		n.StartAgent()
		registry := testhost.Registry(t, "", "")
		registry.Push(t, testhost.ImageArchive(t), "unused", "1")
		unused := registry.Host + "/unused:1"
		n.ApplyPod("ended", `{restartPolicy: Never, containers: [{name: main, args: [log=50000]}]}`).Await(node.Succeeded)
		puller := n.ApplyPod("puller", fmt.Sprintf("{restartPolicy: Never, containers: [{name: main, image: %q}]}", unused))
		puller.Await(node.Succeeded)
		puller.Remove()
		puller.AwaitGone()

		const brokenOff = "minilet-work-broken-off" // as a pull leaves it, to go on from
		n.Ctr("leases", "create", "--id", brokenOff)

		n.FillDisk(disk, 40)
		n.AwaitEvent("ended", "LogsRemoved", "low on disk")
		if left := n.Ctr("leases", "list", "--quiet"); !strings.Contains(left, brokenOff) {
			t.Errorf("a broken-off pull has gone, though it took no room on the full disk:\n%s", left)
		}
		if left := n.Ctr("images", "list", "--quiet"); !strings.Contains(left, unused) {
			t.Errorf("the unused image has gone, though it took no room on the full disk:\n%s", left)
		}
	}, node.Stopped, node.Flags("--eviction-hard=nodefs.available<100Mi", "--image-gc-high-threshold=100"))
}

func TestStorageLimitsAreEnforced(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		write := func(name, script string) *node.Pod {
			return n.ApplyPod(name, `
				restartPolicy: Never
				volumes: [{name: small, emptyDir: {sizeLimit: 2Mi}}, {name: any, emptyDir: {}}]
				containers:
				- name: main
				  command: [sh, -c, "fill() { head -c $1 /dev/urandom >$2; }; `+script+`; sleep 1000"]
				  resources: {limits: {ephemeral-storage: 8Mi}}
				  volumeMounts: [{name: small, mountPath: /small}, {name: any, mountPath: /any}]`)
		}
		within := write("within", "fill 1000000 /small/a; fill 3000000 /a; ln /a /b; echo written; until [ -e /timeline/go ]; do sleep 0.1; done; fill 2000000 /small/b")
		within.AwaitLog("main", "written")
		volume, container, pod := write("volume", "fill 3000000 /small/a"), write("container", "fill 9000000 /a"), write("pod", "fill 5000000 /a; fill 5000000 /any/a")
		awaitEviction(t, volume, `The emptyDir volume "small"`, "sizeLimit of 2Mi")
		awaitEviction(t, container, `The container "main"`, "limit of 8Mi")
		awaitEviction(t, pod, "The pod used", "limit of 8Mi")
		assertNotEvicted(t, n, within)

		within.Switch("go", true)
		awaitEviction(t, within, `The emptyDir volume "small"`)
	})
}
