//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

// kubectlApplication is a Deployment whose pods print so many lines, with its Service.
func kubectlApplication(lines int) string {
	return fmt.Sprintf(`
		apiVersion: apps/v1
		kind: Deployment
		metadata: {name: web}
		spec:
		  replicas: 2
		  selector: {matchLabels: {app: web}}
		  template:
		    metadata: {labels: {app: web}}
		    spec:
		      containers:
		      - {name: main, image: %s, command: [/testapp, main, log=%d, http=8080, wait], readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}}
		---
		apiVersion: v1
		kind: Service
		metadata: {name: web}
		spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}`, testhost.Image, lines)
}

func TestKubectlFollowsADeploymentAndIsToldWhichFileToEdit(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		u.Apply("app.yaml", kubectlApplication(1))
		u.minilet("wait deploy/web --for=condition=Available --timeout=90s", "deployment.apps/web condition met")
		u.Apply("app.yaml", kubectlApplication(2))
		u.kubectl("wait deploy/web --for=jsonpath={.metadata.generation}=2")
		u.kubectl("rollout status deploy/web", "successfully rolled out")

		u.both("get all", `^deployment.apps/web +2/2 +2 +2`, `^service/web +ClusterIP +10\.\S+ +<none> +80/TCP`, `^pod/web-`)
		u.both("describe deploy web", `2 desired \| 2 updated \| 2 total \| 2 available`, `Available +True`)
		u.both("describe svc web", `^Endpoints: +10\.\S+:8080,10\.\S+:8080`)
		u.both("logs deploy/web", "^line 2$")
		u.both("logs -l app=web --prefix", `(?s)^\[pod/web-\S+/main\] line 2$.*^\[pod/web-\S+/main\] line 2$`)
		u.both("exec svc/web -- hostname", "^web-")

		changed := u.WriteFile("changed.yaml", kubectlApplication(3))
		for _, write := range []string{
			"apply -f " + changed, "apply --server-side --force-conflicts -f " + changed, "apply --server-side -f " + changed, "replace -f " + changed,
			"diff -f " + changed, "edit deploy/web", "scale deploy/web --replicas=5", "set image deploy/web main=other", "label svc/web tier=front",
			`patch deploy/web -p {"spec":{"paused":true}}`, "rollout pause deploy/web", "rollout undo deploy/web", "delete deploy/web",
		} {
			u.refused(write, `edit app\.yaml`)
		}
		u.refused("create -f "+changed, `comes from app\.yaml`)

		before := u.kubectl("get pods -o name")
		u.kubectl("rollout restart deploy/web", "restarted")
		u.kubectl("rollout status deploy/web", "successfully rolled out")
		u.kubectl("wait --for=delete " + before)
		u.kubectl("rollout history deploy/web", `(?s)^1 .*^2 .*^3 `)
	})
}

func TestKubectlDescribesEveryOtherKind(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		u.Apply("all.yaml", strings.NewReplacer(
			"SERVER", `{containers: [{name: main, image: `+testhost.Image+`, command: [/testapp, main, log=1, wait]}]}`,
			"TASK", `{restartPolicy: Never, containers: [{name: main, image: `+testhost.Image+`, command: [/testapp, main, log=1]}]}`,
		).Replace(`
			--- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db, selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: SERVER}}}
			--- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: watch}, spec: {selector: {matchLabels: {app: watch}}, template: {metadata: {labels: {app: watch}}, spec: SERVER}}}
			--- {apiVersion: v1, kind: ReplicationController, metadata: {name: old}, spec: {template: {metadata: {labels: {app: old}}, spec: SERVER}}}
			--- {apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: TASK}}}
			--- {apiVersion: batch/v1, kind: CronJob, metadata: {name: yearly}, spec: {schedule: "@yearly", suspend: true, jobTemplate: {spec: {template: {spec: TASK}}}}}
			--- {apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "9"}}}
			--- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}`))
		u.minilet("wait job/once --for=condition=Complete --timeout=90s")
		u.minilet("wait rc/old --for=jsonpath={.status.readyReplicas}=1 --timeout=90s")
		u.kubectl("rollout status sts/db")
		u.kubectl("rollout status ds/watch", "successfully rolled out")

		u.both("get sts,ds,rc,job,cj,quota,pc", `/db +1/1`, `/watch +1 +1 +1 +1 +1 +<none>`, `/old +1 +1 +1`,
			`/once +Complete +1/1`, `/yearly +@yearly +<none> +True +0 +<none>`, `/few +pods: \d/9`, `/high +1000 +false`)
		for _, workload := range []string{"sts/db", "ds/watch", "rc/old"} {
			u.both("describe "+workload, `^Pods Status: +1 Running`)
			u.Eventually(func() error {
				if log := u.Minilet("logs", workload); log != "line 1\n" {
					return fmt.Errorf("the log of %s is %q", workload, log)
				}
				return nil
			})
		}
		u.both("describe job once", `1 Succeeded / 0 Failed`)
		u.both("describe cj yearly", `^Schedule: +@yearly`)
		u.both("logs job/once", "^line 1$")
		u.kubectl("create job now --from=cronjob/yearly")
		u.kubectl("wait job/now --for=condition=Complete --timeout=90s")
		u.kubectl("logs job/now", "^line 1$")
		const jobUID = "get job once -o jsonpath={.metadata.uid}"
		first := u.Minilet(strings.Fields(jobUID)...)
		u.kubectl("delete job once", `"once" deleted`)
		if u.minilet("wait job/once --for=condition=Complete --timeout=90s"); u.Minilet(strings.Fields(jobUID)...) == first {
			t.Error("the deleted Job has not run again")
		}
		u.minilet("drain", "node/node-1 drained")
		u.both("get pods", `^watch-\S+ +1/1 +Running`)
	})
}
