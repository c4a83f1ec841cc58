package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const shop = `# The shop.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: red}
---
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: "no"}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    replicas: 1
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec: {enableServiceLinks: false, containers: [{name: web, image: nginx, resources: {limits: {cpu: 0.5}}}]}
`

// feeds runs a command that must succeed on this input, with exactly these lines.
func (a *testAgent) feeds(line, stdin string, stdout ...string) {
	a.t.Helper()
	a.launch(line, stdin).expect(outcome{stdout: lines(stdout...)})
}

func shopIs(outcome string) []string {
	return []string{"configmap/settings " + outcome, "secret/login " + outcome, "deployment.apps/web " + outcome}
}

func TestApplyCreatesUpdatesAndDeleteUndoes(t *testing.T) {
	a := newAgent(t)
	a.feeds("apply -f - --dry-run", shop, shopIs("created (server dry run)")...)
	a.feeds("apply -f -", shop, shopIs("created")...)
	a.feeds("apply -f -", "\ufeff"+strings.ReplaceAll(shop, "\n", "\r\n"), shopIs("unchanged")...)
	a.feeds("apply -f -", strings.Replace(shop, "colour: red", "size: large", 1), "configmap/settings configured", "secret/login unchanged", "deployment.apps/web unchanged")
	a.feeds("get cm settings -o jsonpath={.data}{\"\\n\"}", "", `{"size":"large"}`)

	a.prints("delete deploy/web secret/login --dry-run=server", `deployment.apps "web" deleted (server dry run)`, `secret "login" deleted (server dry run)`)
	a.feeds("delete -f -", shop, `configmap "settings" deleted`, `secret "login" deleted`, `deployment.apps "web" deleted`)
	a.feeds("delete -f - --ignore-not-found", shop)
	a.fails("get deploy web", "not found")
}

func TestApplyTakesAFoldersNamespacesFirst(t *testing.T) {
	a, folder := newAgent(t), t.TempDir()
	must(t, os.Mkdir(folder+"/more", 0o700))
	for name, content := range map[string]string{
		"a.yaml": shop, "more/z.json": `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}`, "README.md": "*", ".a.yaml": "*",
	} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	a.fails("apply -n shop -f "+folder, "more: is a folder, and is skipped without --recursive")
	a.prints("apply -n shop -Rf "+folder, append([]string{"namespace/shop created"}, shopIs("created")...)...)
	a.prints("get deploy -n shop -o name", "deployment.apps/web")
	a.prints("delete -n shop -Rf "+folder, `configmap "settings" deleted`, `secret "login" deleted`, `deployment.apps "web" deleted`, `namespace "shop" deleted`)
}

func TestApplySaysWhatIsWrongAndWhere(t *testing.T) {
	a := newAgent(t)
	for input, want := range map[string]string{
		"":                   "no objects passed to apply",
		shop + "---\na: [\n": "invalid YAML",
		strings.Replace(shop, "replicas:", "replica:", 1):                                            `STDIN:17: spec.replica: unknown field; did you mean "replicas"?`,
		"{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a}}":                             "metadata.name: required",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: other}}":                   `"other" does not match --namespace=default`,
		"\n{apiVersion: v1, kind: ConfigMap, metadata: {name: A}}":                                   `Error from server (Invalid): STDIN:2: ConfigMap "A" is invalid`,
		"{apiVersion: extensions/v1beta1, kind: Deployment, metadata: {name: a}}":                    `did you mean Deployment in "apps/v1"?`,
		"{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}":                            "join this node to a Kubernetes cluster",
		"{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}}": "join this node to a Kubernetes cluster",
	} {
		if got := a.launch("apply -n default -f -", input).finish(); got.code != 1 || got.stdout != "" || !strings.Contains(got.stderr, want) {
			t.Errorf("%.80q: got %+v, want %q", input, got, want)
		}
	}
	a.fails("apply -f /nowhere.yaml", "/nowhere.yaml: cannot be read")
	a.fails("delete -f - pods", "takes no types or names")
}

func TestApplyGoesOnAfterAConflict(t *testing.T) {
	a := newAgent(t)
	a.feeds("apply -f - --field-manager=other", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue}}", "configmap/settings created")
	got := a.launch("apply -f -", shop).finish()
	if got.code != 1 || got.stdout != lines(shopIs("created")[1:]...) || !strings.Contains(got.stderr, "--force-conflicts") {
		t.Errorf("got %+v", got)
	}
	a.feeds("apply -f - --force-conflicts", shop, "configmap/settings configured", "secret/login unchanged", "deployment.apps/web unchanged")
}
