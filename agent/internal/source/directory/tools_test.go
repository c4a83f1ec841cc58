package directory

import (
	"fmt"
	"strings"
	"testing"
)

func TestOnlyHelmsInstallAndUpgradeHooksRun(t *testing.T) {
	for events, runs := range map[string]bool{
		"pre-install": true, "post-install": true, "pre-upgrade": true, "post-upgrade": true, "pre-rollback, Post-Upgrade": true,
		"pre-delete": false, "post-delete": false, "pre-rollback": false, "post-rollback,pre-delete": false,
		"test": false, "test-success": false, "test-failure": false, "pre-instal": false,
	} {
		hook := fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: hook\n  annotations:\n    \"helm.sh/hook\": %s\n", events)
		if !runs {
			hook += "unknown: which must not keep the rest of the chart from running\n"
		}
		file := read("chart.yaml", []byte(hook+"---\n"+webPod), Options{})
		warned := strings.Contains(fmt.Sprint(file.Warnings), "chart.yaml:6: metadata.annotations[helm.sh/hook]: this object is skipped")
		if len(file.Objects) == 0 || (file.Objects[0].Key.Name == "hook") != runs || warned == runs {
			t.Errorf("%s: %d objects, errors %v, warnings %v", events, len(file.Objects), file.Errors, file.Warnings)
		}
	}
}

func TestAKustomizationIsToldToBeBuilt(t *testing.T) {
	for name, content := range map[string]string{
		"app/kustomization.yaml": "resources: [web.yaml]",
		"kustomization.yml":      "kind: Kustomization\nresources: [web.yaml]",
		"other.yaml":             "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
		"kustomization.yaml":     "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component",
	} {
		if file := read(name, []byte(content), Options{}); len(file.Errors) > 0 || !strings.Contains(fmt.Sprint(file.Warnings), "`kustomize build`") {
			t.Errorf("%s: %+v", name, file)
		}
	}
	if file := read("kustomization.yaml", []byte(webPod), Options{}); len(file.Objects) != 1 {
		t.Errorf("a pod under that name gave %+v", file)
	}
}

func TestAFoldersNameSetsTheDefaultNamespace(t *testing.T) {
	const others = "---\n{apiVersion: v1, kind: Secret, metadata: {name: own, namespace: shop}}\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: wide}}"
	for name, want := range map[string]string{
		"a.yaml":                               "Pod default/web",
		"nvr/namespace=nvr.yaml":               "Pod default/web",
		"namespace=nvr/a.yaml":                 "Pod nvr/web",
		"apps/namespace=nvr/templates/a.yaml":  "Pod nvr/web",
		"namespace=outer/namespace=nvr/a.yaml": "Pod nvr/web",
	} {
		var keys []string
		for _, object := range read(name, []byte(webPod+others), Options{}).Objects {
			keys = append(keys, object.Key.String())
		}
		if got := strings.Join(keys, ", "); got != want+", Secret shop/own, Namespace wide" {
			t.Errorf("%s: %s", name, got)
		}
	}
	for _, name := range []string{"namespace=/a.yaml", "namespace=No_Good/a.yaml"} {
		if file := read(name, []byte(webPod), Options{}); !strings.Contains(fmt.Sprint(file.Errors), "metadata.namespace") {
			t.Errorf("%s: %+v", name, file)
		}
	}
}
