//go:build cluster

package cluster

import (
	"strings"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

func TestKubectlSeesARefusedEditOnEachObjectOfItsFile(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		good := strings.ReplaceAll(`
			--- {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 1, PODS}}
			--- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: {PODS}}
			--- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: {PODS}}
			--- {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
			--- {apiVersion: v1, kind: ConfigMap, metadata: {name: web}}`,
			"PODS", `selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: `+
				testhost.Image+`, command: [/testapp, one, wait]}]}}`)
		workloads := []string{"deploy/web", "sts/web", "ds/web"}
		expectRolledOut := func() {
			u.minilet("wait manifest/app.yaml --for=jsonpath={.status.state}=Valid --timeout=90s")
			for _, workload := range workloads {
				u.kubectl("rollout status " + workload)
			}
		}
		u.Apply("app.yaml", good)
		expectRolledOut()
		pods := u.kubectl("get pods -o jsonpath={.items[*].metadata.uid}")

		const cause = `app\.yaml:1: spec\.replcas: unknown field`
		u.Apply("app.yaml", strings.NewReplacer("one", "two", "replicas", "replcas").Replace(good))
		u.minilet("wait manifest/app.yaml --for=jsonpath={.status.state}=Stale")
		for _, workload := range workloads {
			u.refused("rollout status "+workload, cause)
		}
		for _, object := range append(workloads, "svc/web", "cm/web") {
			u.both("describe "+object, cause)
		}
		u.both("describe deploy/web", `Progressing +False`)
		u.kubectl("get sts/web ds/web -o jsonpath={.items[*].status.observedGeneration}", `\A\s*\z`)

		u.Apply("app.yaml", good)
		expectRolledOut()
		u.kubectl("get pods -o jsonpath={.items[*].metadata.uid}", `\A`+pods+`\z`)
	})
}
