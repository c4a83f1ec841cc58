//go:build privileged

package faults

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/sandbox"
	"github.com/minilet/minilet/test/internal/names"
	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// formats are the files that minilet keeps in its state directory.
var formats = []string{
	"records/*.json", "store/*.db", "services.json", "imports.json", "report/sequence.json",
	"network/pods/*", "spool/*/*.checkpoint", "api-authority.json", "token-key.json",
	"minilet-state.json", "cidrs.json", "network/host.json",
	"devices.json", "ingress-ports.json", "claims/*/bound/*/*/*/binding.json",
}

var storeCopies = []string{"objects.db", "objects.copy.db"}

var damages = map[string]func(content []byte, random *rand.Rand) []byte{
	"empty":  func([]byte, *rand.Rand) []byte { return nil },
	"hollow": func([]byte, *rand.Rand) []byte { return []byte("{}\n") },
	"zeroed": func(content []byte, _ *rand.Rand) []byte { return make([]byte, len(content)) },
	"cut": func(content []byte, random *rand.Rand) []byte {
		const surelyUsed = 16 << 10 // most of a store's file is room for later writes, whose loss would harm nothing
		return content[:random.IntN(min(len(content)-1, surelyUsed))]
	},
	"noise": func(content []byte, random *rand.Rand) []byte {
		for i := range content {
			content[i] = byte(random.Int())
		}
		return content
	},
}

func labelWeb(pod *v1.Pod) { pod.Labels = map[string]string{"app": "web"} }

const (
	volumeAndClaim = `
		--- {apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/disk}}}
		--- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: disk}, spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`
	oneRadio         = "resources: {limits: {" + deviceResource + ": 1}}"
	userOfEverything = `
		volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: disk, persistentVolumeClaim: {claimName: disk}}]
		containers:
		- name: main
		  args: [http=80, wait]
		  ports: [{containerPort: 80, hostPort: 8000}]
		  volumeMounts: [{name: data, mountPath: /data}, {name: disk, mountPath: /disk}]
		  ` + oneRadio
)

// webIngress leads to the Service web. Its other host wants port 443.
var webIngress = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {tls: [{hosts: [other.test]}], " + ingressTo("web") + "}}"

// awaitWeb waits for the Service web at its node port, by its name and through its Ingress.
func awaitWeb(n *node.Node) {
	n.AwaitPage(servicePage, "main")
	names.Await(n, nameServer, "web.default.svc.cluster.local A", "NOERROR, A "+node.Get[v1.Service](n, "/api/v1/namespaces/default/services/web").Spec.ClusterIP)
	awaitIngress(n, "web")
}

// awaitIngress waits for a container called main, at the host that ingressTo gives a Service.
func awaitIngress(n *node.Node, service string) {
	n.Eventually(func() error {
		if got := (&site{name: service}).visit(testhost.NodeIP, 80, 5*time.Second); !strings.HasPrefix(got.body, "main\n") {
			return fmt.Errorf("the Ingress answers %+v", got)
		}
		return nil
	})
}

// guardFrom starts a pod with a radio, puts it behind a policy, and has another pod call it in vain until stop is called.
func guardFrom(t *testing.T, n *node.Node, caller bystander) (guarded *node.Pod, stop func()) {
	guarded = n.ApplyPod("guarded", fmt.Sprintf("containers: [{name: main, args: [udp=%d, wait], %s}]", udpPort, oneRadio),
		func(pod *v1.Pod) { pod.Labels = map[string]string{"tier": "guarded"} })
	address := netip.MustParseAddr(guarded.Await(node.Ready).Status.PodIP)
	early := dialFrom(t, caller.pid, address)
	n.Eventually(func() error {
		if probe(early, time.Second) == "" {
			return errors.New("with no policy, the pod does not answer")
		}
		return nil
	})
	n.Apply("policy.yaml", "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: guard}, spec: {podSelector: {matchLabels: {tier: guarded}}}}")
	n.Eventually(func() error {
		if table, _ := exec.Command("nft", "list", "table", "ip", "minilet-policy").Output(); !strings.Contains(string(table), address.String()) {
			return fmt.Errorf("the policy is not in force:\n%s", table)
		}
		return nil
	})
	conn := dialFrom(t, caller.pid, address)
	return guarded, repeat(t, 0, func() error {
		if probe(conn, 5*time.Millisecond) != "" {
			return errors.New("a pod has answered despite its policy")
		}
		return nil
	})
}

// Every file is damaged at once, but for the records of two pods.
func TestDamagedRecords(t *testing.T) {
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) { damageEverything(t, n, damage) }, node.Stopped, node.Flags("--api-listen=127.0.0.1:6443"))
		})
	}
}

func damageEverything(t *testing.T, n *node.Node, damage func([]byte, *rand.Rand) []byte) {
	random := seeded(t)
	receiveReports(t, n)
	offerRadios(t, n)
	otherServer, err := net.Listen("tcp", ":443") // which the agent then remembers
	must(t, err)
	defer otherServer.Close()
	n.StartAgent()
	n.Apply("data.yaml", claimAndService)
	n.Apply("disk.yaml", volumeAndClaim)
	n.Apply("ingress.yaml", webIngress)
	n.Apply("crowd.yaml", deployment.fill("crowd", 1, 0))
	work, victim, bystander := newFinishedWork(n), n.ApplyPod("victim", userOfEverything, labelWeb), newBystander(n)
	guarded, stopCalling := guardFrom(t, n, bystander)
	defer stopCalling()
	awaitService := func() {
		awaitWeb(n)
		n.AwaitPage(hostPortPage(firstHostPort), "")
		awaitNode(n, "Reporting", v1.ConditionTrue, "")
		n.Minilet("wait", "--for=condition=Available", "deployment/crowd", "--timeout=80s")
	}
	before, oldProcess := victim.Await(node.Ready), victim.PID("main")
	spared := []string{string(bystander.Get().UID) + ".json", string(guarded.Get().UID) + ".json"}
	victim.Exec("main", "echo precious | tee /data/file >/disk/file")
	awaitService()
	work.awaitSuccess()

	n.StopAgent()
	n.KillLogKeeper() // or it would write the checkpoints anew
	memberships, _ := filepath.Glob(sandbox.DirOf(n.RunDir, "*").Path("shim.json"))
	if len(memberships) == 0 {
		t.Error("no pod shares a shim")
	}
	for _, path := range slices.Concat(storedFiles(t, n), memberships) {
		if !slices.Contains(spared, filepath.Base(path)) {
			must(t, os.WriteFile(path, damage([]byte(n.ReadFile(path)), random), 0))
		}
	}
	n.StartAgent()

	n.AwaitEvent(node.Name, "DamagedRecord", string(before.UID))
	n.AwaitEvent(node.Name, "FailedAPIListen", "api-authority.json")
	victim.Await(node.Replacing(before), node.Ready)
	if _, runs := processes("testapp")[oldProcess]; runs {
		t.Error("the pod runs beside its successor")
	}
	if found := victim.Exec("main", "cat /data/file /disk/file; echo $RADIO"); found != "precious\nprecious\n"+guarded.Exec("main", "echo $((1-RADIO))") {
		t.Errorf("the pod finds %q, want the data of both claims, and the radio that is free", found)
	}
	awaitService()
	work.expectRerunOnlyOnPurpose(t)
	bystander.expectUntouched(t)
	bystander.expectWholeLog(t)
	stopCalling()
	t.Logf("checked: with %v damaged, only pods that lost their records are made anew, and finished work is not", formats)
	t.Log("checked: claims keep their data, no device is given twice, a policy holds throughout, and names and an Ingress return")
	clearAndExpectNoLeak(t, n)
}

// Either copy of the store is damaged in turn. The broken manifest shows that the objects come from the other.
func TestDamagedStore(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		random := seeded(t)
		bystander := runEveryKind(n)
		before := facts(n)
		for _, name := range slices.Sorted(maps.Keys(damages)) {
			for _, file := range storeCopies {
				n.StopAgent()
				path := filepath.Join(n.StateDir, "store", file)
				must(t, os.WriteFile(path, damages[name]([]byte(n.ReadFile(path)), random), 0))
				n.StartAgent()
				n.AwaitEvent(node.Name, "DamagedRecord", path)
				n.Minilet("wait", "node/"+node.Name, "--for=condition=Ready", "--timeout=80s")
				if after := facts(n); after != before {
					t.Fatalf("before %s was %s:\n%s\nafterwards:\n%s", file, name, before, after)
				}
			}
		}
		bystander.expectUntouched(t)
		t.Log("checked: damage to either copy of the store changes no object, pod, Job or claim")
		clearAndExpectNoLeak(t, n)
	})
}

// storedFiles fails if a format has no file, or a file no format, so that a new format cannot go untested.
func storedFiles(t *testing.T, n *node.Node) (paths []string) {
	t.Helper()
	for _, format := range formats {
		matches, _ := filepath.Glob(filepath.Join(n.StateDir, format))
		if len(matches) == 0 {
			t.Errorf("no file matches %s", format)
		}
		paths = append(paths, matches...)
	}
	must(t, filepath.WalkDir(n.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{".json", ".db"}, filepath.Ext(path)) && !slices.Contains(paths, path) {
			t.Errorf("%s has a format that this test does not know", path)
		}
		return err
	}))
	return paths
}
