//go:build cluster

package cluster

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
)

// workloadYAML takes more fields of the workload's spec, and those of its pods'.
func workloadYAML(kind, name, spec, podSpec string) string {
	return fmt.Sprintf("---\napiVersion: apps/v1\nkind: %s\nmetadata: {name: %s}\n"+
		"spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}}, spec: {%[4]s}}, %[3]s}\n", kind, name, spec, podSpec)
}

const idle = `containers: [{APP, args: [wait]}]`

func nodesOf(pods []v1.Pod) string {
	var nodes []string
	for _, pod := range pods {
		nodes = append(nodes, pod.Spec.NodeName)
	}
	slices.Sort(nodes)
	return strings.Join(nodes, " ")
}

func (u user) expectOn(nodes, app string) {
	u.Helper()
	if got := nodesOf(u.awaitPods(app, len(strings.Fields(nodes)))); got != nodes {
		u.Errorf("%s runs on %q, not on %q", app, got, nodes)
	}
}

func rollsOutWithinBounds(_ cluster, u user) {
	const replicas, maxSurge, maxUnavailable = 3, 1, 1
	u.create(workloadYAML("Deployment", "web",
		fmt.Sprintf("replicas: %d, strategy: {rollingUpdate: {maxSurge: %d, maxUnavailable: %d}}", replicas, maxSurge, maxUnavailable),
		`containers: [{APP, args: [sleep=1s, http=80, wait], readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 20}}]`))
	u.awaitPods("web", replicas)
	replay := u.watchPods()
	u.kubectl("set", "env", "deployment/web", "VERSION=2")
	begun := false
	replay(func(pods map[string]*v1.Pod) bool {
		var alive, ready, updated int
		for _, pod := range pods {
			if pod.DeletionTimestamp == nil {
				alive++
			}
			if serving(pod) {
				ready++
				updated += len(pod.Spec.Containers[0].Env)
			}
		}
		if begun = begun || ready == replicas; begun && (alive > replicas+maxSurge || ready < replicas-maxUnavailable) {
			u.Fatalf("%d pods exist and %d are ready", alive, ready)
		}
		return updated == replicas && len(pods) == replicas
	})
}

func runsEachWorkload(_ cluster, u user) {
	u.create(workloadYAML("DaemonSet", "daemon", "", idle) + workloadYAML("StatefulSet", "db", "replicas: 2, serviceName: db", idle) + `---
		apiVersion: batch/v1
		kind: Job
		metadata: {name: job}
		spec: {completions: 2, template: {spec: {restartPolicy: Never, containers: [{APP}]}}}`)
	u.expectOn("a b", "daemon")
	first := u.awaitPods("db", 2)[0]
	u.kubectl("delete", "pod", first.Name, "--wait=false")
	u.awaitPod(first.Name, func(pod *v1.Pod) bool { return pod.UID != first.UID && serving(pod) })
	u.awaitOutput("db-0.db.workloads.svc.test.local", "exec", "db-0", "--", "cat", "/etc/hosts")
	await(u, "/apis/batch/v1/namespaces/workloads/jobs/job", func(job *batchv1.Job) bool { return job.Status.Succeeded == 2 })
}

func placesPods(_ cluster, u user) {
	beside := func(kind, app string) string {
		return "affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: " +
			"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: " + app + "}}}]}}, " + idle
	}
	u.create(podYAML("selector", "nodeSelector: {disk: ssd}, "+idle) +
		podYAML("affine", `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			 {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: NotIn, values: [ssd]}]}]}}}, `+idle) +
		podYAML("friend", beside("podAffinity", "affine")) +
		workloadYAML("Deployment", "apart", "replicas: 2", beside("podAntiAffinity", "apart")))
	u.expectOn("a", "selector")
	u.expectOn("b", "affine")
	u.expectOn("b", "friend")
	u.expectOn("a b", "apart")
}

func landsOnItsResource(_ cluster, u user) {
	u.kubectl("patch", "node", "b", "--subresource=status", "-p", `{"status": {"capacity": {"example.com/dongle": "1"}}}`)
	const wantsDongle = `containers: [{APP, args: [wait], resources: {limits: {example.com/dongle: 1}}}]`
	u.create(podYAML("first", wantsDongle))
	u.expectOn("b", "first")
	u.create(podYAML("second", wantsDongle))
	u.awaitPod("second", unschedulable)
	u.kubectl("delete", "pod", "first", "--wait=false")
	u.expectOn("b", "second")
}

func servesThroughKubeProxy(_ cluster, u user) {
	u.create("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: server}, ports: [{port: 80, targetPort: 8080}]}}\n" +
		podYAML("server", `nodeName: b, containers: [{APP, args: [http=8080, wait]}]`))
	server := u.awaitPod("server", serving)
	node := await(u, "/api/v1/nodes/b", nodeReady)
	if !netip.MustParsePrefix(node.Spec.PodCIDR).Contains(netip.MustParseAddr(server.Status.PodIP)) {
		u.Errorf("the pod has %s, and its node %s", server.Status.PodIP, node.Spec.PodCIDR)
	}
	u.create(podYAML("far", "nodeName: a, "+idle) + podYAML("near", "nodeName: b, "+idle))
	far := u.awaitPod("far", serving)
	u.awaitPod("near", serving)
	for _, client := range []string{"far", "near"} {
		u.awaitOutput("200 OK", "exec", client, "--", "sh", "-c", "timeout 3 wget -SO- http://$WEB_SERVICE_HOST:$WEB_SERVICE_PORT/status/200 2>&1")
	}
	// Between pods there is no NAT.
	caller := u.command("exec", "far", "--", "wget", "-qO-", "http://"+server.Status.PodIP+":8080/delay/80s")
	if err := caller.Start(); err != nil {
		u.Fatal(err)
	}
	u.Cleanup(func() { _ = caller.Wait() })
	u.awaitOutput(far.Status.PodIP+":", "exec", "server", "--", "netstat", "-tn")
}

func movesPodsOffNodes(_ cluster, u user) {
	u.kubectl("cordon", "b")
	u.create(workloadYAML("Deployment", "web", "replicas: 2", idle))
	u.expectOn("a a", "web")
	u.kubectl("uncordon", "b")
	u.kubectl("drain", "a", "--force", "--ignore-daemonsets", "--delete-emptydir-data")
	u.expectOn("b b", "web")
	u.kubectl("uncordon", "a")

	u.create(podYAML("tolerant", "nodeSelector: {disk: hdd}, tolerations: [{key: away, operator: Exists}], "+idle))
	u.kubectl("taint", "node", "b", "away=yes:NoExecute")
	await(u, u.in("pods?labelSelector=app=web"), func(list *v1.PodList) bool { return nodesOf(list.Items) == "a a" })
	u.expectOn("a a", "web")
	u.expectOn("b", "tolerant")
	u.kubectl("taint", "node", "b", "away=yes:NoExecute-")
}
