//go:build cluster

package cluster

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

func TestKubectlShowsPodsAndTheNode(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		changes := u.follow("get pods -w")
		u.ApplyPod("web", `containers: [{name: main, args: ["grow=20", "mark=grown", wait], resources: {requests: {cpu: 100m, memory: 64Mi}}}]`,
			func(pod *v1.Pod) { pod.Labels = map[string]string{"app": "web"} }).AwaitMarks("main grown")
		changes("Running")

		u.kubectl("version", `Server Version: v1\.\d+\.\d+\+minilet`)
		u.kubectl("api-resources", `^pods +po +v1`, `^deployments +deploy +apps/v1`, `^priorityclasses +pc`, `PodMetrics`)
		u.both("wait pod/web --for=condition=Ready", "condition met")
		u.both("get pods -o wide -l app=web --field-selector status.phase=Running", `^web +1/1 +Running +0 .* node-1`)
		u.both("get pod web -o json", `"podIP": "10\.`)
		u.both("get pod web -o yaml", `^  phase: Running`)
		u.both("get nodes", `^node-1 +Ready`)
		u.both("describe pod web", `^Status: +Running`, `Normal +Started`)
		u.both("describe node", `^  Ready +True`, `^  default +web +100m \(\d+%\)`, `^  memory +64Mi \(\d+%\)`)
		u.minilet("describe node", `^Next Evictions:`, `^  memory +default +web +Burstable +0 +[23]\d\.\dMi +64\.0Mi`)
		u.kubectl("events --for pod/web", `Started +Pod/web`)
		u.both("top pods", `^web +\d+m +[23]\dMi`)
		u.both("top pod web --containers", `^web +main +\d+m +[23]\dMi`)
		u.both("top node", `^node-1 +\d+m +\d+% +\d+Mi +\d+%`)

		before := u.Pod("web").Get()
		u.kubectl("delete pod web", `pod "web" deleted`)
		u.Pod("web").Await(node.Replacing(before), node.Ready)
	})
}

func TestKubectlReachesIntoContainers(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		pod := u.ApplyPod("web", `containers: [{name: main, args: ["http=8080", "log=1", "await=more", "log=2", wait]}]`)
		pod.Await(node.Ready)

		log := u.follow("logs -f web")
		log("line 1")
		pod.Switch("more", true)
		log("line 2")

		u.refused("exec web -- false", "exit code 1")
		terminal, err := pty.StartWithSize(u.command("exec -it web -- sh"), &pty.Winsize{Rows: 31, Cols: 97})
		u.must(err)
		defer terminal.Close()
		_, err = io.WriteString(terminal, "until [ \"$(stty size)\" = '31 97' ]; do sleep 0.1; done; echo $((6*7)); exit\n")
		u.must(err)
		screen, _ := io.ReadAll(terminal) // a terminal ends in EIO
		u.match("kubectl exec -it", string(screen), []string{`42\r`})

		content := strings.Repeat("0123456789abcdef", 1<<16)
		u.kubectl("cp " + u.WriteFile("sent", content) + " web:/timeline/copy")
		u.kubectl("cp web:/timeline/copy " + filepath.Join(u.Dir, "received"))
		if got := u.ReadFile(filepath.Join(u.Dir, "received")); got != content {
			t.Errorf("%d bytes came back from kubectl cp, and differ from the %d sent", len(got), len(content))
		}

		u.follow("port-forward web 18080:8080")("Forwarding from 127.0.0.1:18080")
		u.AwaitPage("http://127.0.0.1:18080/?mark=forwarded", "")
		pod.AwaitMarks("main forwarded")
	})
}

func TestKubectlEditsTheNodeForGood(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		picky := u.ApplyPod("picky", `{nodeSelector: {disk: ssd}, containers: [{name: main, args: [wait]}]}`)
		u.kubectl("cordon node-1", "node/node-1 cordoned")
		u.kubectl("label node node-1 disk=ssd", "node/node-1 labeled")
		u.kubectl("taint node node-1 busy=yes:NoSchedule", "node/node-1 tainted")
		u.minilet("label rack=7", "node/node-1 labeled")
		u.minilet("taint node slow:NoSchedule", "node/node-1 tainted")
		u.refused("patch node node-1 -p {\"spec\":{\"podCIDR\":\"10.0.0.0/8\"}}", "only labels, annotations")

		u.KillAgent()
		u.StartAgent()
		u.both("get nodes --show-labels", "Ready,SchedulingDisabled .*disk=ssd.*rack=7")
		u.both("describe node node-1", "busy=yes:NoSchedule", "slow:NoSchedule")
		picky.Await(node.Pending)

		u.kubectl("taint node node-1 slow-", "untainted")
		u.minilet("taint busy:NoSchedule-", "untainted")
		u.kubectl("uncordon node-1", "node/node-1 uncordoned")
		picky.Await(node.Ready)
	})
}

func TestKubectlDrainEndsPromptlyAndRunsNothingTwice(t *testing.T) {
	for name, drain := range map[string]func(*kubectlUser){
		"kubectl": func(u *kubectlUser) { u.kubectl("drain node-1 --force --ignore-daemonsets", "node/node-1 drained") },
		"minilet": func(u *kubectlUser) { u.minilet("drain", "pod/server evicted", "node/node-1 drained") },
	} {
		t.Run(name, func(t *testing.T) {
			kubectlRun(t, func(u *kubectlUser) {
				server := u.ApplyPod("server", `{nodeName: node-1, containers: [{name: main, args: [wait, linger=500ms]}]}`)
				task := u.ApplyPod("task", `{restartPolicy: Never, containers: [{name: main, args: [wait, linger=1s]}]}`)
				done := u.ApplyPod("done", `{restartPolicy: OnFailure, containers: [{name: main}]}`)
				first, finished := server.Await(node.Ready), done.Await(node.Succeeded)
				server.AwaitMarks("main start")
				task.AwaitMarks("main start")

				drain(u)
				if server.Timeline().Count("main exit") != 1 || task.Timeline().Count("main exit") != 1 {
					t.Errorf("the drain ended before its pods:\n%s\n%s", server.Timeline(), task.Timeline())
				}
				server.AwaitEvent("Evicted", "drain")
				server.Await(node.Replacing(first), node.Pending)
				u.both("get pods", `^task +0/1 +(Evicted|Completed)`, `^done +0/1 +Completed`)
				drain(u) // now of a pod that only waits

				u.minilet("uncordon", "node/node-1 uncordoned")
				server.Await(node.Ready)
				if got := task.Get().Status; got.Phase != v1.PodFailed || got.Reason != "Evicted" || task.Timeline().Count("main start") != 1 {
					t.Errorf("the pod that may not restart is %s (%s):\n%s", got.Phase, got.Reason, task.Timeline())
				}
				if done.Get().UID != finished.UID || done.Timeline().Count("main start") != 1 {
					t.Errorf("the finished pod was made anew:\n%s", done.Timeline())
				}
			})
		})
	}
}
