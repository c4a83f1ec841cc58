//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/test/internal/node"
)

// waiter is a pod whose one container runs until it is signalled.
const waiter = `containers: [{name: main, args: [wait]}]`

func TestOnlyAnEditOfTheSpecReplacesAPod(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		first := web.Await(node.Ready)
		web.AwaitMarks("main start") // before which it would not mark a signal

		labelled := web.Manifest(waiter, func(pod *v1.Pod) {
			pod.Labels, pod.Annotations = map[string]string{"tier": "front"}, map[string]string{"note": "new"}
		})
		n.Apply(web.File(), "# a comment\n"+labelled)
		web.Await(node.Condition{What: "labelled", Holds: func(pod *v1.Pod) bool { return pod.Labels["tier"] == "front" }})

		n.Remove(web.File())
		n.Apply("sub/folder/moved.yml", labelled)
		moved := web.Await(node.Condition{What: "moved", Holds: func(pod *v1.Pod) bool {
			return pod.Annotations["minilet.dev/file"] == "sub/folder/moved.yml"
		}})
		if moved.UID != first.UID || web.Timeline().Count("main SIGTERM") > 0 {
			t.Fatalf("the pod was disturbed:\n%v", web.Timeline())
		}

		n.Apply("sub/folder/moved.yml", web.Manifest(`containers: [{name: next, args: [wait]}]`))
		web.AwaitOrder("main SIGTERM", "main exit", "next start")
		web.Await(node.Replacing(first), node.Ready)
	})
}

func TestBrokenEditIsReportedAndStopsNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		web.Await(node.Ready)
		pid := web.PID("main")

		n.Apply(web.File(), `
			apiVersion: v1
			kind: Pod
			metadata: {name: web}
			spec:
			  containers:
			  - name: main
			    image: any
			    workdir: /srv`)
		n.AwaitEvent(web.File(), "InvalidManifest", "workdir")
		n.Apply("twin.yaml", web.Manifest(`containers: [{name: twin}]`))
		n.AwaitEvent("twin.yaml", "InvalidManifest", web.File())
		for place, text := range map[string]string{"get manifests": n.Minilet("get", "manifests"), "the log": n.AgentLog()} {
			for _, part := range []string{web.File() + ":8", "spec.containers[0].workdir", "workingDir"} {
				if !strings.Contains(text, part) {
					t.Errorf("%s lacks %q:\n%s", place, part, text)
				}
			}
		}

		n.KillAgent()
		n.StartAgent()
		n.ApplyPod("later", waiter).Await(node.Ready)
		if web.PID("main") != pid || web.Get().DeletionTimestamp != nil {
			t.Errorf("the last good version did not run on:\n%v", web.Timeline())
		}
	})
}

func TestMissingDirectoryStopsNothing(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", waiter)
		web.Await(node.Ready)
		away := n.Manifests + ".away"
		must(t, os.Rename(n.Manifests, away))
		n.AwaitEvent(".", "InvalidManifest", n.Manifests+" cannot be read")
		n.KillAgent()
		n.StartAgent()

		must(t, os.Rename(away, n.Manifests))
		n.ApplyPod("later", waiter).Await(node.Ready)
		if timeline := web.Timeline(); len(timeline) != 1 {
			t.Errorf("the pod was disturbed:\n%v", timeline)
		}
	})
}

func TestEveryFormOfManifestRuns(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		asJSON := func(name string) string {
			encoded, err := yaml.YAMLToJSON([]byte(n.Pod(name).Manifest(waiter)))
			must(t, err)
			return string(encoded)
		}
		n.Apply("list.json", fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": [%s]}`, asJSON("listed")))
		windows := "\ufeff---\n" + n.Pod("shop/one").Manifest(waiter) + "\n---\n# nothing\n---\n" + asJSON("flow") + "\n"
		n.Apply("windows.yaml", strings.ReplaceAll(windows, "\n", "\r\n"))
		elsewhere := n.WriteFile("elsewhere/linked.yaml", n.Pod("linked").Manifest(waiter))
		must(t, os.Symlink(filepath.Dir(elsewhere), filepath.Join(n.Manifests, "link")))
		n.Apply("unread.yaml-bak", n.Pod("unread").Manifest(waiter))
		n.Apply("generated.yaml", n.Pod("generated").Manifest(waiter, func(pod *v1.Pod) { pod.Name, pod.GenerateName = "", "job-" }))

		for _, name := range []string{"listed", "shop/one", "flow", "linked"} {
			n.Pod(name).Await(node.Ready)
		}
		n.Pod("generated").AwaitMarks("main start")
		uids := func() string { return n.Minilet("get", "pods", "-A", "-o", "jsonpath={.items[*].metadata.uid}") }
		before := uids()
		n.KillAgent()
		n.StartAgent()
		n.ApplyPod("zz/later", waiter).Await(node.Ready)
		if after := uids(); len(strings.Fields(before)) != 5 || !strings.HasPrefix(after, before) || len(strings.Fields(after)) != 6 {
			t.Errorf("the pods were %s, and are %s after a restart and one more", before, after)
		}
	})
}
