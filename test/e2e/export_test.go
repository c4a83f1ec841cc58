//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

func TestFileTakesOverWhatWasAppliedAndExported(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		file := n.WriteFile("shop.yaml", strings.ReplaceAll(`
			{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {PASSWORD: "no"}}
			---
			{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
			---
			{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
			---
			apiVersion: apps/v1
			kind: Deployment
			metadata: {name: web}
			spec:
			  selector: {matchLabels: {app: web}}
			  template:
			    metadata: {labels: {app: web}}
			    spec:
			      containers: [{RUNS, args: [wait], envFrom: [{secretRef: {name: login}}], volumeMounts: [{name: data, mountPath: /data}]}]
			      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
			---
			{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {spec: {restartPolicy: Never, containers: [{RUNS}]}}}}
			---
			{apiVersion: v1, kind: Pod, metadata: {name: alone}, spec: {containers: [{RUNS, args: [wait]}]}}`,
			"RUNS", "name: main, image: "+testhost.Image+", command: [/testapp, main]"))
		n.Minilet("apply", "-f", file)
		n.Minilet("wait", "deploy/web", "--for=condition=Available", "--timeout=2m")
		n.Minilet("wait", "job/migrate", "--for=condition=Complete", "--timeout=2m")
		n.Pod("alone").Await(node.Ready)
		if again := n.Minilet("apply", "-f", file); strings.Count(again, " unchanged\n") != 6 {
			t.Errorf("a second apply printed:\n%s", again)
		}
		if images := n.Minilet("get", "images"); !regexp.MustCompile(regexp.QuoteMeta(testhost.Image) + ` +sha256:\w+ +[\d.]+MiB +Imported +3 `).MatchString(images) {
			t.Errorf("get images printed:\n%s", images)
		}

		identities := func() string {
			const each = `jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.metadata.deletionTimestamp} %s{"\n"}{end}`
			return n.Minilet("get", "pods", "-o", fmt.Sprintf(each, "{.status.containerStatuses[*].containerID}")) +
				n.Minilet("get", "svc,pvc,deploy,jobs", "--field-selector=metadata.name!=kubernetes", "-o",
					fmt.Sprintf(each, "{.metadata.generation} {.spec.clusterIP} {.spec.ports[*].nodePort}"))
		}
		before, exported := identities(), n.Minilet("export")
		if err := os.WriteFile(n.Manifests+"/exported.yaml", []byte(exported), 0o600); err != nil {
			t.Fatal(err)
		}
		n.Minilet("wait", "deploy/web", "pod/alone", `--for=jsonpath={.metadata.annotations.minilet\.dev/file}=exported.yaml`, "--timeout=2m")
		if got := n.Minilet("get", "manifest", "exported.yaml", "-o", "jsonpath={.status.errors}{.status.warnings}{.status.objects[*]}"); got !=
			"Deployment default/web Job default/migrate PersistentVolumeClaim default/data Pod default/alone Secret default/login Service default/web" {
			t.Errorf("the file has %s:\n%s", got, exported)
		}
		if refused := n.Try("", "delete", "-f", file, "--dry-run"); refused.Code != 1 || !strings.Contains(refused.Stderr, "exported.yaml") {
			t.Errorf("deleting what the file has: %+v", refused)
		}
		n.StopAgent()
		n.StartAgent()
		node.Await(n, "/api/v1/pods", "the pods to be adopted", func(pods []*v1.Pod) bool { return len(pods) >= 3 })
		if after := identities(); after != before || n.Minilet("export") != "" {
			t.Errorf("before the takeover:\n%safter it and a restart:\n%s", before, after)
		}
	})
}
