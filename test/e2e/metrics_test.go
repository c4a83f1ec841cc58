//go:build privileged

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/test/internal/node"
)

const metricsAddress = "127.0.0.1:10249"

func awaitMetrics(n *node.Node, path string, patterns ...string) (page string) {
	n.Eventually(func() error {
		page = n.AwaitPage("http://"+metricsAddress+path, "resource_scrape_error 0")
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + pattern).MatchString(page) {
				return fmt.Errorf("nothing matches %s in:\n%s", pattern, page)
			}
		}
		return nil
	})
	return page
}

func TestMetricsAndSummaryFollowAPodAndGoWithIt(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		web := n.ApplyPod("web", `
			containers:
			- {name: main, args: [http=8080, wait], readinessProbe: {httpGet: {port: 8080, path: /if/up}, periodSeconds: 1}}
			- {name: crash, args: [await=crash, exit=1]}`)
		web.Await(node.Running)
		awaitMetrics(n, "/metrics", `prober_probe_total\{container="main".*"Readiness",result="failed"\} [1-9]`)
		web.Switch("up", true)
		awaitMetrics(n, "/metrics", `prober_probe_total\{container="main".*"Readiness",result="successful"\} [2-9]`,
			`minilet_pod_start_duration_seconds_count 1$`, `minilet_pods\{phase="Running"\} 1$`, `process_resident_memory_bytes [1-9]`)
		resources := awaitMetrics(n, "/metrics/resource", `node_cpu_usage_seconds_total [1-9]`, `pod_memory_working_set_bytes\{.*pod="web"\} [1-9]`,
			`container_cpu_usage_seconds_total\{container="main",namespace="default",pod="web"\} [0-9.]*[1-9]\S* \d+$`)
		if strings.Contains(resources, "minilet_") {
			t.Errorf("/metrics/resource has more than usage:\n%s", resources)
		}

		summary := node.Get[stats.Summary](n, "/stats/summary")
		if len(summary.Pods) != 1 || len(summary.Pods[0].Containers) != 2 {
			t.Fatalf("summary: %+v", summary)
		}
		if main := summary.Pods[0].Containers[0]; main.CPU.UsageNanoCores == nil || *main.Memory.WorkingSetBytes == 0 {
			t.Errorf("container in the summary: %+v %+v", main.CPU, main.Memory)
		}

		web.Switch("crash", true)
		awaitMetrics(n, "/metrics", `minilet_container_restarts_total\{container="crash".*\} [1-9]`)
		web.Remove()
		web.AwaitGone()
		if page := awaitMetrics(n, "/metrics"); strings.Contains(page, `"web"`) {
			t.Errorf("series outlive their pod:\n%s", page)
		}
	}, node.Flags("--metrics-listen="+metricsAddress))
}

func TestMetricsAddressServesOnlyMetricsAndHealth(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		n.ApplyPod("web", waiter).Await(node.Ready)
		const web = "/api/v1/namespaces/default/pods/web"
		for want, requests := range map[int][]string{
			http.StatusOK:               {"GET /metrics", "GET /metrics/resource", "GET /healthz", "GET /readyz"},
			http.StatusMethodNotAllowed: {"POST /metrics", "DELETE /healthz"},
			http.StatusNotFound: {
				"GET /", "GET /api", "GET /version", "GET /stats/summary", "GET /api/v1/nodes", "GET " + web, "GET " + web + "/log",
				"POST " + web + "/exec", "DELETE " + web, "GET /metrics/", "GET /metrics/../api/v1/pods", "GET /metrics/%2e%2e/api/v1/pods",
			},
		} {
			for _, line := range requests {
				method, path, _ := strings.Cut(line, " ")
				request, err := http.NewRequestWithContext(t.Context(), method, "http://"+metricsAddress+path, nil)
				must(t, err)
				response, err := http.DefaultClient.Do(request)
				must(t, err)
				response.Body.Close()
				if response.StatusCode != want {
					t.Errorf("%s: got %s, want %d", line, response.Status, want)
				}
			}
		}
	}, node.Flags("--metrics-listen="+metricsAddress))
}
