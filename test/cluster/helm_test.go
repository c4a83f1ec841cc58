//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// helmHooks has a Job for each event of a release, which marks that event on the timeline. Before an install, a bare
// pod of a lower weight comes first. Helm deletes some hooks at once, and the others when it runs them again.
const helmHooks = `
	{{- define "hook.spec" }}
	{restartPolicy: Never, volumes: {{ toJson .Values.volumes }},
	 containers: [{name: main, image: ` + testhost.Image + `, command: {{ toJson .command }}, volumeMounts: {{ toJson .Values.volumeMounts }}}]}
	{{- end }}
	{{- range $event := splitList " " "pre-install post-install pre-upgrade post-upgrade pre-rollback post-rollback pre-delete post-delete" }}
	---
	apiVersion: batch/v1
	kind: Job
	metadata:
	  name: {{ $event }}
	  annotations:
	    helm.sh/hook: {{ $event }}
	    helm.sh/hook-delete-policy: before-hook-creation{{ if ne $event "pre-upgrade" }},hook-succeeded{{ end }}
	spec:
	  backoffLimit: 0
	  template:
	    spec: {{ include "hook.spec" (dict "Values" $.Values "command" (list "/testapp" $event (ternary "exit=1" "exit=0" (eq $event (toString $.Values.failing))))) | indent 6 }}
	{{- end }}
	---
	apiVersion: v1
	kind: Pod
	metadata:
	  name: first
	  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: hook-succeeded}
	spec: {{ include "hook.spec" (dict "Values" .Values "command" (list "/testapp" "first")) | indent 2 }}`

const oneUID = `\A[0-9a-f-]{36}\z`

func TestHelmTakesAReleaseThroughItsLife(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		marks := u.Pod("web")
		u.starterChart("web")
		u.WriteFile("charts/web/templates/hooks.yaml", helmHooks)
		release := "web " + u.Dir + "/charts/web -n shop -f " + u.WriteFile("values.yaml", fmt.Sprintf(`
			volumes: [{name: timeline, hostPath: {path: %s}}]
			volumeMounts: [{name: timeline, mountPath: /timeline}]
			readinessProbe: {periodSeconds: 1}`, marks.Dir()))
		const pods = "get pods -n shop -l app.kubernetes.io/name=web,pod-template-hash -o jsonpath={.items[*].metadata.uid}"

		u.helmFails("install "+release, `namespaces "shop" not found`)
		u.helm("install --create-namespace --wait "+release, "STATUS: deployed", "REVISION: 1")
		marks.AwaitOrder("first exit", "pre-install start", "pre-install exit", "main start", "post-install start")
		u.kubectl("get deploy,svc,sa -n shop", `/web +1/1`, `service/web +ClusterIP`, `serviceaccount/web`)
		u.kubectl("get jobs -n shop", "No resources found")
		u.helm("test web -n shop --logs", `Phase: +Succeeded`, `'index.html' saved`)
		u.kubectl("get secrets -n shop", `^sh\.helm\.release\.v1\.web\.v1 +helm\.sh/release\.v1 +1`)

		installed := u.kubectl(pods, oneUID)
		u.KillAgent()
		u.StartAgent()
		u.helm("list -A", `^web\s+shop\s+1\s.*deployed\s+web-0\.1\.0`)
		u.helm("test web -n shop", `Phase: +Succeeded`)
		u.kubectl(pods, `\A`+installed+`\z`)

		u.helm("upgrade --wait --set replicaCount=2,steps={http=80,mark=second,wait} "+release, "REVISION: 2")
		u.kubectl("get deploy web -n shop", `^web +2/2 +2 +2`)
		marks.AwaitOrder("pre-upgrade exit", "main second", "main second", "post-upgrade start")

		u.helm("rollback web 1 -n shop --wait", "Rollback was a success")
		u.kubectl("get deploy web -n shop", `^web +1/1 +1 +1`)
		marks.AwaitOrder("post-upgrade exit", "pre-rollback start", "post-rollback start")

		// This version gets ready, and its hook then fails.
		u.helmFails("upgrade --rollback-on-failure --set failing=post-upgrade,steps={http=80,mark=third,wait} "+release, "has been rolled back")
		marks.AwaitOrder("post-rollback exit", "main third", "post-rollback exit")
		u.kubectl("get deploy web -n shop -o jsonpath={.spec.template.spec.containers[0].command}", regexp.QuoteMeta(`"http=80","wait"]`))
		u.helm("history web -n shop", `^3\s.*superseded.*Rollback to 1`, `^4\s.*failed`, `^5\s.*deployed.*Rollback to 3`)

		u.helm("uninstall web -n shop --wait", `release "web" uninstalled`)
		marks.AwaitOrder("pre-delete exit", "post-delete start")
		u.expectNames("deploy,rs,svc,secrets -n shop")
		u.helm("list -A -q", `\A\z`)
		u.kubectl("delete namespace shop") // with the hooks that Helm leaves
	})
}

func TestHelmInstallsAsTheReadmeSaysAndUndoesWhatNeverGetsReady(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		u := &kubectlUser{n, t, n.Dir + "/.kube/minilet"}
		release := "web " + u.starterChart("chart")
		u.WriteFile("charts/chart/templates/data.yaml", `
			{{- range $name, $policy := dict "kept" "helm.sh/resource-policy: keep" "scratch" "" }}
			---
			apiVersion: v1
			kind: PersistentVolumeClaim
			metadata: {name: {{ $name }}, annotations: { {{ $policy }} }}
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
			{{- end }}`)
		u.followTheReadme()
		const pods = "get pods -o jsonpath={.items[*].metadata.uid}"
		installed := u.kubectl(pods, oneUID)

		// Helm sees the Deployment's own deadline pass, so the rollback has all of its timeout.
		u.kubectl(`patch deploy web-chart -p {"spec":{"progressDeadlineSeconds":1}}`)
		u.helmFails("upgrade --rollback-on-failure --set steps={wait} "+release, "(?s)has been rolled back.*Progress deadline exceeded")
		u.awaitKubectl(pods, `\A`+installed+`\z`)

		// A field that somebody else has set is theirs, until Helm is told to take it.
		u.kubectl(`patch deploy web-chart -p {"spec":{"progressDeadlineSeconds":600,"replicas":0}}`)
		u.helmFails("upgrade "+release, `conflict with "kubectl-patch".*\.spec\.replicas`)
		u.helm("upgrade --install --force-conflicts --wait --set ingress.enabled=true "+release, "STATUS: deployed")
		u.kubectl("get deploy,ingress", `/web-chart +1/1`, `chart-example\.local`)
		u.helm("upgrade --server-side=false --reset-values --wait "+release, "STATUS: deployed") // as Helm 3 did
		u.expectNames("ingresses")

		u.helm("uninstall web --wait", `\[PersistentVolumeClaim\] kept`)
		u.expectNames("deploy,svc,pvc -l app.kubernetes.io/managed-by=Helm", "persistentvolumeclaim/kept")
	})
}

// followTheReadme runs the commands that come after the package's installation, as the README has them.
func (u *kubectlUser) followTheReadme() {
	block := regexp.MustCompile("```sh\nsudo apt install .*\n(.*\nhelm install .*)\n```").FindStringSubmatch(u.ReadFile("../../README.md"))
	if block == nil {
		u.t.Fatal("the README does not get from apt install to helm install in three commands")
	}
	cmd := u.client("sh", "-ec", `unset KUBECONFIG; sudo() { "$@"; }; `+block[1])
	cmd.Dir = u.Dir + "/charts"
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(testhost.Minilet(u.t))+":"+os.Getenv("PATH"), "MINILET_RUN_DIR="+u.RunDir)
	u.succeeds(cmd, "STATUS: deployed")
}
