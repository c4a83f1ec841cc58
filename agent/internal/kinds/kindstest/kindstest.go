// Package kindstest writes manifests for tests.
package kindstest

import (
	"fmt"
	"strings"

	"github.com/minilet/minilet/agent/internal/kinds"
)

// FullPod sets many of the fields that have defaults.
const FullPod = `apiVersion: v1
kind: Pod
metadata:
  name: full
  annotations: {container.apparmor.security.beta.kubernetes.io/app: localhost/p}
spec:
  hostNetwork: true
  resources: {limits: {cpu: 2, memory: 1Gi}}
  initContainers:
  - {name: side, image: side, restartPolicy: Always, startupProbe: {grpc: {port: 9}}}
  containers:
  - name: app
    image: app:1
    ports: [{containerPort: 80}]
    env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}}]
    resources: {limits: {cpu: 0.0001, hugepages-2Mi: 4Mi}}
    lifecycle: {preStop: {httpGet: {port: http}}, stopSignal: SIGRTMIN+3}
  volumes:
  - {name: plain}
  - {name: huge, emptyDir: {medium: HugePages}}
  - {name: config, configMap: {name: c}}
`

// PodWith returns a pod with more fields in its spec and in its one container.
func PodWith(spec, container string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: i, %s}], %s}}", container, spec)
}

var abbreviations = strings.NewReplacer(
	"LASTING", "selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}",
	"ENDING", "template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}",
)

// ObjectWith returns an object with a spec. In it, LASTING stands for a selector and a template, and ENDING for a
// Job's template.
func ObjectWith(kind, spec string) string {
	return "apiVersion: " + kinds.Named(kind).GroupVersion().String() + "\nkind: " + kind + "\nmetadata: {name: x}\nspec: {" + abbreviations.Replace(spec) + "}"
}
