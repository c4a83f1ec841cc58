//go:build cluster

package cluster

import (
	"fmt"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

// scaledDeployment has one replica, whose testapp takes a step and then waits.
func scaledDeployment(name, resources, step string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: 1,
  selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [
    {name: main, image: %[2]q, command: [/testapp, main, %[3]s, wait], resources: %[4]s}]}}}}`, name, testhost.Image, step, resources)
}

func TestAutoscalersFollowWhatPodsUse(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		awaitReplicas := func(name string, count int) {
			t.Helper()
			u.kubectl(fmt.Sprintf("wait deployment/%s --timeout=80s --for=jsonpath={.status.readyReplicas}=%d", name, count))
		}
		// The limit spares the machine, and is five times the target.
		u.kubectl("apply -f " + u.WriteFile("busy.yaml", scaledDeployment("busy", "{requests: {cpu: 10m}, limits: {cpu: 25m}}", "burn=1")))
		u.Apply("large.yaml", scaledDeployment("large", "{}", "grow=32"))
		u.kubectl("wait deployment/large --for=create")
		awaitReplicas("large", 1)
		u.kubectl("autoscale deployment busy --max=2 --cpu=50%")
		u.kubectl("apply -f " + u.WriteFile("hpa.yaml", `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: large}, spec: {
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: large}, maxReplicas: 3, behavior: {scaleDown: {stabilizationWindowSeconds: 0}},
  metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 8Mi}}}]}}`))

		// A file's workload keeps the autoscaler's count through a restart and an edit.
		awaitReplicas("large", 3)
		u.StopAgent()
		u.Apply("large.yaml", scaledDeployment("large", "{}", "grow=33"))
		u.StartAgent()
		const counts = `get deployment large -o jsonpath={.spec.replicas},{.metadata.annotations.minilet\.dev/file-replicas},{..command[2]}`
		u.kubectl(counts, "^3,1,grow=33$")
		u.kubectl(`patch hpa large --type=json -p [{"op":"replace","path":"/spec/metrics/0/resource/target/averageValue","value":"1Gi"},` +
			`{"op":"replace","path":"/spec/minReplicas","value":2}]`)
		u.kubectl("wait deployment/large --timeout=80s --for=jsonpath={.spec.replicas}=2")
		u.kubectl("delete hpa large")
		u.kubectl("wait deployment/large --timeout=80s --for=jsonpath={.spec.replicas}=1")
		u.kubectl(counts, "^1,,grow=33$")

		awaitReplicas("busy", 2)
		u.both("get hpa busy", `^busy +Deployment/busy +cpu: \d+%/50% +1 +2 `)
		u.kubectl("describe hpa busy", "SuccessfulRescale .* New size: 2")
		u.kubectl("delete deployment,hpa busy")
	})
}
