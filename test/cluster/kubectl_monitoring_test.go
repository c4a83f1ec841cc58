//go:build cluster

package cluster

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/internal/node"
)

func TestLogShippersAndScrapersFindAContainerWhereAKubeletHasIt(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		u.StopAgent()
		u.Flags = append(u.Flags, "--log-dir=/var/log/pods")
		u.StartAgent()
		pod := u.ApplyPod("web", "containers: [{name: main, args: [log=1, wait]}]")
		_, id, _ := strings.Cut(node.Status(pod.Await(node.Ready), "main").ContainerID, "://")
		pod.AwaitLog("main", "line 1")
		link := "/var/log/containers/web_default_main-" + id + ".log"
		u.match(link, u.ReadFile(link), []string{`^\S+ stdout F line 1$`})
		u.kubectl("get --raw /api/v1/nodes/"+node.Name+"/proxy/metrics/cadvisor",
			`^container_memory_working_set_bytes\{container="main",.*name="`+id+`",namespace="default",pod="web"\} [1-9]`)

		pod.Remove()
		pod.AwaitGone()
		u.Eventually(func() error {
			if links, _ := filepath.Glob("/var/log/containers/*"); len(links) > 0 {
				return fmt.Errorf("the pod has left %s", links)
			}
			return nil
		})
	})
}
