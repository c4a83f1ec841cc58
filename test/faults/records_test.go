//go:build privileged

package faults

import (
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// formats are the files that minilet keeps in its state directory.
var formats = []string{
	"records/*.json", "store/*.db", "services.json", "imports.json", "report/sequence.json",
	"network/pods/*", "spool/*/*.checkpoint", "api-authority.json", "token-key.json",
	"minilet-state.json", "cidrs.json", "network/host.json",
}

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

// Every file is damaged at once, but for the bystander's own record.
func TestDamagedRecords(t *testing.T) {
	t.Parallel()
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				random := seeded(t)
				endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
				defer endpoint.Close()
				n.Flags = append(n.Flags, "--report-url="+endpoint.URL, "--api-listen=127.0.0.1:6443")
				n.StartAgent()
				bystander := newBystander(n)
				n.Apply("data.yaml", claimAndService)
				n.Apply("crowd.yaml", deployment.fill("crowd", 1, 0))
				work := newFinishedWork(n)
				victim := n.ApplyPod("victim", claimUser, labelWeb, func(pod *v1.Pod) {
					pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: firstHostPort}}
				})
				before, spared := victim.Await(node.Ready), bystander.Get().UID
				oldProcess := victim.PID("main")
				victim.Exec("main", "echo precious >/data/file")
				awaitNode(n, "Reporting", v1.ConditionTrue, "")
				n.Minilet("wait", "--for=condition=Available", "deployment/crowd", "--timeout=80s")
				work.awaitSuccess()

				n.StopAgent()
				n.KillLogKeeper() // or it would write the checkpoints anew
				for _, path := range storedFiles(t, n) {
					if filepath.Base(path) != string(spared)+".json" {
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
				if data := victim.Exec("main", "cat /data/file"); data != "precious" {
					t.Errorf("the claim holds %q", data)
				}
				n.AwaitPage(servicePage, "")
				n.AwaitPage(hostPortPage(firstHostPort), "")
				awaitNode(n, "Reporting", v1.ConditionTrue, "")
				n.Minilet("wait", "--for=condition=Available", "deployment/crowd", "--timeout=80s")
				work.expectRerunOnlyOnPurpose(t)
				bystander.expectUntouched(t)
				bystander.expectWholeLog(t)
				t.Logf("checked: with %v damaged, only pods that lost their records are made anew, finished work is not, and a claim keeps its data", formats)
				clearAndExpectNoLeak(t, n)
			}, node.Stopped)
		})
	}
}

// Either copy of the store is damaged in turn. The broken manifest shows that the objects come from the other.
func TestDamagedStore(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		random := seeded(t)
		bystander := runEveryKind(n)
		before := facts(n)
		for _, name := range slices.Sorted(maps.Keys(damages)) {
			for _, file := range []string{"objects.db", "objects.copy.db"} {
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
