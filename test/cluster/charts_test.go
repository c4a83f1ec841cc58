//go:build cluster

package cluster

import (
	"cmp"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// chartsVariable hands the flag on to the process that tells a story in its own host.
const chartsVariable = "TESTHOST_CHARTS"

var chartsFolder = flag.String("charts", cmp.Or(os.Getenv(chartsVariable), "testdata/charts"),
	"a folder with one .yaml file for each chart, as helm template prints it")

// It shows that a chart's objects are taken and its pods become ready, not that its programs work.
func TestRenderedChartInstallsAndUninstalls(t *testing.T) {
	files, err := filepath.Glob(filepath.Join(*chartsFolder, "*.yaml"))
	if len(files) == 0 {
		t.Fatalf("%s has no charts (%v)", *chartsFolder, err)
	}
	if err := os.Setenv(chartsVariable, *chartsFolder); err != nil { // t.Setenv forbids parallel subtests
		t.Fatal(err)
	}
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		t.Run(name, func(t *testing.T) {
			kubectlRun(t, func(u *kubectlUser) { u.installAndUninstall(name, u.readRendered(file)) })
		})
	}
}

func (u *kubectlUser) installAndUninstall(name string, objects []*unstructured.Unstructured) {
	var released, kept strings.Builder // Helm leaves its hooks, and what a chart tells it to keep
	for _, object := range objects {
		u.must(putTestImage(object))
		text, err := yaml.Marshal(object)
		u.must(err)
		if notes := object.GetAnnotations(); notes["helm.sh/hook"] != "" || notes["helm.sh/resource-policy"] == "keep" {
			kept.WriteString("---\n" + string(text))
		} else {
			released.WriteString("---\n" + string(text))
		}
	}
	chart := u.writeChart(name, map[string]string{"all.yaml": released.String() + kept.String(), "templates/all.yaml": `{{ .Files.Get "all.yaml" }}`})

	// A chart's probes may wait longer than the harness does, so here it is Helm that gives up.
	install := exec.CommandContext(u.t.Context(), "helm", "install", name, chart, "--wait", "--timeout=4m")
	install.Env = u.client("helm").Env
	if u.succeeds(install, "^STATUS: deployed$"); u.t.Failed() {
		u.t.Fatal(u.kubectl("get events --all-namespaces --field-selector=type=Warning"))
	}
	u.helm("uninstall --wait "+name, "uninstalled$")
	if left := u.kubectl("get --ignore-not-found -o name -f " + u.WriteFile("released.yaml", released.String())); left != "" {
		u.t.Errorf("the release has left:\n%s", left)
	}
	if kept.Len() > 0 {
		u.kubectl("delete --ignore-not-found -f " + u.WriteFile("kept.yaml", kept.String()))
	}
}
