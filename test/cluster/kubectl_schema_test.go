//go:build cluster

package cluster

import "testing"

func TestClientsLearnTheSchemasAndWhatNeedsACluster(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		u.kubectl("explain deploy.spec.template.spec.containers.imagePullPolicy", `ENUM:\s+Always\s+IfNotPresent\s+Never`, "Image pull policy")
		u.kubectl("explain manifest.status", `state\s+<string> -required-`)
		u.kubectl("get crds,validatingwebhookconfigurations,apiservices,pv", "No resources found")
		u.kubectl("get images", "Imported")

		// A List is the one thing that kubectl validates on its own side.
		const list = "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}"
		u.kubectl("apply -f "+u.WriteFile("list.yaml", "---\n"+list+"}]}"), "configmap/a created")
		u.refused("apply -f "+u.WriteFile("list.yaml", "---\n"+list+", date: {a: b}}]}"), `unknown field "date"`)

		const (
			advice = "join this node to a Kubernetes cluster"
			crd    = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: widgets.example.com}"
			hook   = "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\nmetadata: {name: a}"
		)
		for _, manifest := range []string{crd, hook, "apiVersion: apiregistration.k8s.io/v1\nkind: APIService\nmetadata: {name: v1.example.com}"} {
			file := u.WriteFile("extension.yaml", manifest)
			u.refused("apply -f "+file, advice)
			u.refused("apply --server-side -f "+file, advice)
		}
		withCRD := u.writeChart("operator", map[string]string{"crds/widget.yaml": crd, "templates/NOTES.txt": `
			{{ semverCompare ">=1.25" .Capabilities.KubeVersion.Version }} {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }} {{ .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}`})
		u.fails(u.client("helm", "install", "operator", withCRD), advice+".*--skip-crds")
		u.helm("install operator --skip-crds "+withCRD, "true true false")
		u.fails(u.client("helm", "install", "hooked", u.writeChart("hooked", map[string]string{"templates/hook.yaml": hook})), advice)
		u.helm("uninstall hooked operator", `"hooked" uninstalled`)
	})
}
