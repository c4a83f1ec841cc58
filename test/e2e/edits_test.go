//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// app is a workload of one pod, or a bare pod, named after its strategy.
type app struct{ kind, name, spec string }

var (
	bareApp    = app{"Pod", "bare", ""}
	rollingApp = app{"Deployment", "rolling", ""}
	surgingApp = app{"DaemonSet", "surging", "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},"}
	// stopFirstApps stop their pod before its successor starts.
	stopFirstApps = []app{
		bareApp, {"Deployment", "recreate", "strategy: {type: Recreate},"}, {"DaemonSet", "daemon", ""}, {"StatefulSet", "set", ""}, {"Job", "job", ""},
		{"Deployment", "nosurge", "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}},"},
	}
)

// apply declares a version. container is more fields, as for podTemplate; edits are pairs of texts to replace.
func (a app) apply(n *node.Node, version, container string, edits ...string) {
	var spec string
	if a.kind == "Job" {
		spec = "restartPolicy: Never,"
	}
	template := strings.NewReplacer(edits...).Replace(podTemplate(n, a.name, spec, "workingDir: /"+version+", args: [wait], "+container))
	if a.kind == "Pod" {
		n.Apply(a.name+".yaml", strings.Replace(template, "{metadata: {", "{apiVersion: v1, kind: Pod, metadata: {name: "+a.name+", ", 1))
	} else {
		applyWorkload(n, a.kind, a.name, a.spec+" template: "+template)
	}
}

func (a app) await(n *node.Node, version string, conditions ...node.Condition) *v1.Pod {
	return awaitAppPods(n, a.name, 1, append(conditions, node.Ready, node.Condition{
		What: "of " + version, Holds: func(pod *v1.Pod) bool { return pod.Spec.Containers[0].WorkingDir == "/"+version },
	})...)[0]
}

func postponedFor(text string) node.Condition {
	return node.Condition{What: "postponing an edit for " + text, Holds: func(pod *v1.Pod) bool {
		return strings.Contains(pod.Status.Message, "until its edited version can start") && strings.Contains(pod.Status.Message, text)
	}}
}

func TestEditKeepsItsPlaceOnAClosedNodeAcrossARestart(t *testing.T) {
	onSmallDisk(t, func(n *node.Node, disk string) {
		apps := append([]app{rollingApp, surgingApp}, stopFirstApps...)
		// A pod stops when the test lets it, so that the agent can be killed in between.
		const slot = `resources: {limits: {example.com/slot: 1}}, lifecycle: {preStop: {exec: {command: [/testapp, hook, await=stop]}}},`
		for _, a := range apps {
			a.apply(n, "v1", slot)
		}
		for _, a := range apps {
			a.await(n, "v1")
		}
		rival := n.ApplyPod("rival", "priority: 2000000000\npreemptionPolicy: Never\ntolerations: [{operator: Exists}]"+takingSlots(1))
		rival.Await(refused("OutOfexample.com/slot", ""))
		n.Minilet("cordon")
		n.Minilet("taint", "repair=fan:NoSchedule")
		n.FillDisk(disk, 80)
		awaitNodeCondition(n, v1.NodeDiskPressure, v1.ConditionTrue, "")

		for _, a := range apps {
			a.apply(n, "v2", "resources: {limits: {example.com/slot: 1}},")
		}
		for _, a := range apps {
			n.Pod(a.name).AwaitMarks("hook start")
		}
		n.KillAgent()
		for _, a := range apps {
			n.Pod(a.name).Switch("stop", true)
		}
		n.StartAgent()
		for _, a := range apps {
			a.await(n, "v2")
		}
		rival.Await(refused("OutOfexample.com/slot", ""))
	}, "--extended-resources=example.com/slot=8", "--eviction-hard=", "--eviction-soft=nodefs.available<100Mi", "--eviction-soft-grace-period=nodefs.available=1h")
}

// A shutdown ends the stop that an edit has begun, and starts no successor.
func TestEditedPodKeepsItsPlaceAcrossAShutdown(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		bareApp.apply(n, "v1", "lifecycle: {preStop: {exec: {command: [/testapp, hook, await=stop]}}},")
		bareApp.await(n, "v1")
		n.Minilet("cordon")
		bareApp.apply(n, "v2", "")
		n.Pod("bare").AwaitMarks("hook start")
		n.StopAgent()
		n.StartAgent()
		bareApp.await(n, "v2")
		n.Eventually(func() error {
			if records, _ := filepath.Glob(filepath.Join(n.StateDir, "records", "*.json")); len(records) != 1 {
				return fmt.Errorf("the records are %v", records)
			}
			return nil
		})
	}, node.Flags("--stop-pods-on-exit", "--shutdown-grace-period=1s"))
}

func TestEditOfEveryKindWaitsForItsConfigMap(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		for _, a := range stopFirstApps {
			a.apply(n, "v1", "")
		}
		for _, a := range stopFirstApps {
			a.await(n, "v1")
			a.apply(n, "v2", "envFrom: [{configMapRef: {name: late}}],")
		}
		for _, a := range stopFirstApps {
			n.AwaitEvent(a.await(n, "v1", postponedFor(`"late" not found`)).Name, "EditPostponed", "late")
			n.AwaitEvent(a.name, "EditPostponed", "late")
		}
		n.Apply("late.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: late}}")
		for _, a := range stopFirstApps {
			a.await(n, "v2")
			a.apply(n, "v3", "envFrom: [{secretRef: {name: never}}],")
		}
		for _, a := range stopFirstApps {
			n.Minilet("delete", "pod", a.await(n, "v2", postponedFor(`"never" not found`)).Name)
			awaitAppPods(n, a.name, 1, node.Waiting("main", "CreateContainerConfigError"))
		}
	})
}

func TestEditWaitsForAllThatItsPodIsKnownToLack(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		disk := n.MountSmallDisk(64, 2000)
		n.StateDir = disk + "/state"
		var undo func()
		n.StartAgent()
		registry, device := testhost.Registry(t, "", ""), filepath.Join(t.TempDir(), "device")
		n.Apply("settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}")
		apps := []app{bareApp, {"StatefulSet", "set", ""}}
		running := "v1"
		edit := func(version, container string, edits ...string) {
			for _, a := range apps {
				a.apply(n, version, container, edits...)
			}
		}
		seen := map[string]types.UID{}
		expect := func(conditions ...node.Condition) {
			for _, a := range apps {
				uid := a.await(n, running, conditions...).UID
				if first, ok := seen[a.name+running]; ok && first != uid {
					t.Fatalf("%s of %s was stopped and made anew", a.name, running)
				}
				seen[a.name+running] = uid
			}
		}
		withVolume := func(source string) []string {
			return []string{"volumes: [", "volumes: [{name: extra, " + source + "}, "}
		}
		edit("v1", "")
		expect()

		for text, source := range map[string]string{
			`persistentvolumeclaim "data" not found`: "persistentVolumeClaim: {claimName: data}",
			`"absent"`:                               "configMap: {name: settings, items: [{key: absent, path: a}]}",
			`"credentials" not found`:                "secret: {secretName: credentials}",
			"there is no file at":                    "hostPath: {type: File, path: " + device + "}",
		} {
			edit("v2", "", withVolume(source)...)
			expect(postponedFor(text))
		}
		edit("v2", "securityContext: {runAsNonRoot: true},")
		expect(postponedFor("image will run as root"))
		edit("v2", "imagePullPolicy: Never,", testhost.Image, registry.Host+"/testapp:1")
		expect(postponedFor("imagePullPolicy is Never"))
		edit("v2", "", testhost.Image, registry.Host+"/testapp:typo")
		expect(postponedFor("testapp:typo"))
		edit("v2", "", testhost.Image, registry.Host+"/testapp:1")
		running = "v2"
		expect()

		// Each of these goes ahead by itself.
		for i, fault := range []struct {
			text       string
			begin, end func()
			edits      []string
		}{
			{"there is no file at", func() {}, func() { must(t, os.WriteFile(device, nil, 0o600)) }, withVolume("hostPath: {type: File, path: " + device + "}")},
			{"containerd", func() { n.Containerd.Kill(t) }, func() { n.Containerd.Start(t) }, nil},
			{"read-only file system", func() { undo = makeReadOnly(t, n.StateDir) }, func() { undo() }, nil},
			{"no space left", func() { undo = n.FillDisk(disk, 0) }, func() { undo() }, nil},
		} {
			next := fmt.Sprint("v", 3+i)
			fault.begin()
			edit(next, "", fault.edits...)
			expect(postponedFor(fault.text))
			fault.end()
			running = next
			expect()
		}
	}, node.Stopped, node.Flags("--eviction-hard="))
}

func TestSurgeThatCanNeverBePlacedReplacesItsPod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.Apply("claim.yaml", "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOncePod], resources: {requests: {storage: 1Mi}}}}")
		port := func(number int) string { return fmt.Sprintf("ports: [{containerPort: 80, hostPort: %d}],", number) }
		claimant := app{"Deployment", "claimant", ""}
		for _, version := range []string{"v1", "v2"} {
			rollingApp.apply(n, version, port(8088))
			surgingApp.apply(n, version, port(8089))
			claimant.apply(n, version, "", "volumes: [", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, ")
			for _, a := range []app{rollingApp, surgingApp, claimant} {
				a.await(n, version)
			}
		}
		awaitDeploymentReason(n, "rolling", 2, "NewReplicaSetAvailable")

		serving := rollingApp.await(n, "v2")
		rollingApp.apply(n, "v3", port(8089))
		if message := awaitDeploymentReason(n, "rolling", 3, "SurgeBlocked"); !strings.Contains(message, "8089") {
			t.Errorf("the status does not name the port: %s", message)
		}
		rollingApp.apply(n, "v4", port(8088)+"imagePullPolicy: Never,", testhost.Image, "typo:1")
		n.Pod(serving.Name).Await(node.Ready, postponedFor("typo:1"))
		rollingApp.apply(n, "v2", port(8088))
		if rollingApp.await(n, "v2").UID != serving.UID {
			t.Error("a pod has stopped for one that could not start")
		}
	})
}
