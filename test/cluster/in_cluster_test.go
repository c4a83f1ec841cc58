//go:build cluster

package cluster

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/test/internal/node"
)

// withRights declares a ServiceAccount in the default namespace, and binds it to a Role or ClusterRole with these rules.
func withRights(n *node.Node, account, kind, rules string) {
	n.Apply(account+"-rights.yaml", strings.NewReplacer("NAME", account, "KIND", kind, "RULES", rules).Replace(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: NAME}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: KIND, metadata: {name: NAME}, rules: RULES}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: KINDBinding, metadata: {name: NAME},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: KIND, name: NAME}, subjects: [{kind: ServiceAccount, name: NAME, namespace: default}]}`))
}

// mountingFromHost puts a path of the host at another in a pod's first container.
func mountingFromHost(from, at string) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		name, c := fmt.Sprint("host-", len(pod.Spec.Volumes)), &pod.Spec.Containers[0]
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: from}}})
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: at, ReadOnly: true})
	}
}

func TestControllerInAPodLeadsWatchesAndHandsOver(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		withRights(n, "controller", "Role", `[
 {apiGroups: [""], resources: [configmaps], verbs: [list, watch, patch]},
 {apiGroups: [""], resources: [events], verbs: [create, patch]},
 {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}]`)
		start := func(name string) *node.Pod {
			return n.ApplyPod(name, `{serviceAccountName: controller, terminationGracePeriodSeconds: 60, containers: [{name: main, command: [/controller]}]}`,
				mountingFromHost(os.Getenv("TESTHOST_CONTROLLER"), "/controller"))
		}
		expectLeader := func(leader, configMap string) {
			node.Await(n, "/apis/coordination.k8s.io/v1/namespaces/default/leases", leader+" to lead", func(all []*coordinationv1.Lease) bool {
				return len(all) == 1 && ptr.Deref(all[0].Spec.HolderIdentity, "") == leader
			})
			n.Minilet("apply", "-f", n.WriteFile("wanted.yaml", `{apiVersion: v1, kind: ConfigMap, metadata: {name: `+configMap+`, labels: {wanted: ""}}}`))
			node.Await(n, "/api/v1/configmaps", leader+" to see "+configMap, func(all []*v1.ConfigMap) bool {
				return slices.ContainsFunc(all, func(c *v1.ConfigMap) bool { return c.Name == configMap && c.Annotations["seen-by"] == leader })
			})
			n.AwaitEvent(configMap, "Seen", "Seen by "+leader)
		}
		first := start("first")
		expectLeader("first", "at-the-start")
		second := start("second")
		second.Await(node.Ready)
		before := node.Status(first.Await(node.Ready), "main").ContainerID

		n.KillAgent()
		n.StartAgent()
		expectLeader("first", "after-a-restart")
		if after := node.Status(first.Get(), "main").ContainerID; after != before {
			t.Errorf("the leader did not outlast the agent's restart:\n%s", first.Logs("main", "--previous"))
		}

		first.Remove()
		expectLeader("second", "after-the-handover")
	})
}

const prometheusConfig = `
global: {scrape_interval: 1s}
scrape_configs:
- job_name: pods
  kubernetes_sd_configs: [{role: pod}]
  relabel_configs:
  - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
  - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
- job_name: cadvisor
  scheme: https
  tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
  authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
  kubernetes_sd_configs: [{role: node}]
  relabel_configs:
  - {target_label: __address__, replacement: "kubernetes.default.svc:443"}
  - {source_labels: [__meta_kubernetes_node_name], target_label: __metrics_path__, replacement: "/api/v1/nodes/$1/proxy/metrics/cadvisor"}
- job_name: api
  scheme: https
  tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
  authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
  kubernetes_sd_configs: [{role: endpoints}]
  relabel_configs:
  - {source_labels: [__meta_kubernetes_service_name, __meta_kubernetes_endpoint_port_name], regex: "kubernetes;https", action: keep}
`

func TestPrometheusInAPodDiscoversAndScrapes(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		withRights(n, "prometheus", "ClusterRole", `[
 {apiGroups: [""], resources: [pods, nodes, nodes/proxy, services, endpoints], verbs: [get, list, watch]},
 {nonResourceURLs: [/metrics], verbs: [get]}]`)
		mounts := []func(*v1.Pod){
			mountingFromHost(os.Getenv("TESTHOST_PROMETHEUS"), "/prometheus"), mountingFromHost(n.WriteFile("prometheus.yml", prometheusConfig), "/prometheus.yml"),
		}
		for _, libraries := range []string{"/lib", "/lib64", "/usr/lib"} {
			if _, err := os.Stat(libraries); err == nil {
				mounts = append(mounts, mountingFromHost(libraries, libraries))
			}
		}
		server := n.ApplyPod("prometheus", `
			serviceAccountName: prometheus
			containers: [{name: main, command: [/prometheus, --config.file=/prometheus.yml, --storage.tsdb.path=/timeline/data]}]`, mounts...).Await(node.Ready)
		awaitAnswer := func(query, value string) {
			n.AwaitPage("http://"+server.Status.PodIP+":9090/api/v1/query?query="+url.QueryEscape(query), `,"`+value+`"]`)
		}
		n.AwaitPage("http://"+server.Status.PodIP+":9090/-/ready", "is Ready")

		n.ApplyPod("late", `
			containers:
			- name: main
			  command: [sh, -c, "mkdir /www; echo 'widgets_total 42' >/www/metrics; exec httpd -f -p 8080 -h /www"]
			  ports: [{name: metrics, containerPort: 8080}]`)
		awaitAnswer(`widgets_total{pod="late"}`, "42")
		awaitAnswer(`count(container_memory_working_set_bytes{job="cadvisor", pod="late", container="main"} > 0)`, "1")
		awaitAnswer(`up{job="api"}`, "1")
	})
}
