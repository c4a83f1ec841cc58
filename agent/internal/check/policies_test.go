package check

import (
	"strings"
	"testing"
)

func TestCheckHoldsPodsToLimitRangesAndQuotas(t *testing.T) {
	const template = `template: {metadata: {labels: {app: a}}, spec: {restartPolicy: POLICY, containers: [{name: main, image: "a:1"}]}}`
	got, valid := checkManifest(t, Config{}, strings.Join([]string{
		`{apiVersion: v1, kind: Pod, metadata: {name: plain}, spec: {containers: [{name: main, image: "a:1"}]}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: vast}, spec: {containers: [{name: main, image: "a:1", resources: {limits: {memory: 1Gi}}}]}}`,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: many}, spec: {replicas: 3, selector: {matchLabels: {app: a}}, ` + strings.Replace(template, "POLICY", "Always", 1) + `}}`,
		`{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {` + strings.Replace(template, "POLICY", "Never", 1) + `}}`,
		`{apiVersion: v1, kind: LimitRange, metadata: {name: bounds}, spec: {limits: [{type: Container, max: {memory: 64Mi}}]}}`,
		`{apiVersion: v1, kind: ResourceQuota, metadata: {name: cap}, spec: {hard: {memory: 192Mi}}}`,
	}, "\n---\n"))
	for _, want := range []string{
		"error: web.yaml:3: Pod vast: LimitRange bounds: the maximum memory per container is 64Mi, but container main has a limit of 1Gi.",
		"error: web.yaml:5: Deployment many: ResourceQuota cap allows 192Mi of memory: the pod needs 64Mi, and other pods have 192Mi.",
		"Pod default/plain: QoS class Burstable",
		"Job default/once: QoS class Burstable",
		"4 valid objects, 2 errors",
	} {
		if valid || !strings.Contains(got, want) {
			t.Errorf("valid = %v, and %q is not in:\n%s", valid, want, got)
		}
	}
}
