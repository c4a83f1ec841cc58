//go:build vm

package service

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

// witness is a pod that shows whether it has been disturbed.
type witness struct {
	*node.Pod
	status v1.PodStatus
}

func (h host) startWitness() witness {
	h.t.Helper()
	pod := h.ApplyPod("web", `
		volumes: [{name: scratch, emptyDir: {medium: Memory}}]
		containers:
		- name: main
		  args: [http=8080, await=quit, exit=7]
		  volumeMounts: [{name: scratch, mountPath: /scratch}]
		  readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2, timeoutSeconds: 60}`)
	status := pod.Await(node.Ready).Status
	// A tmpfs is a mount of the agent's, which containerd must see.
	if kind := pod.Exec("main", "echo kept >/scratch/file; stat -f -c %T /scratch"); kind != "tmpfs" {
		h.t.Errorf("the container sees a volume of %s", kind)
	}
	return witness{pod, status}
}

func (h host) expectUndisturbed(w witness, by string) {
	h.t.Helper()
	if difference := cmp.Diff(w.status, w.Get().Status); difference != "" {
		h.t.Errorf("%s has changed the pod's status:\n%s", by, difference)
	}
	h.AwaitPage("http://"+w.status.PodIP+":8080/", "main")
	if timeline := w.Timeline(); len(timeline) != 1 {
		h.t.Fatalf("%s has reached the container:\n%v", by, timeline)
	}
}

// rideOutRestarts ends by showing that the agent still has the pod in hand.
func (h host) rideOutRestarts(w witness, restartContainerd func()) {
	h.t.Helper()
	for _, script := range []string{"systemctl restart minilet", installPackage} {
		agent, settings := h.sh(show("MainPID")), h.ReadFile(configFile)
		h.sh(script)
		// No waiting: the service is ready only once it has recovered.
		h.expectUndisturbed(w, script)
		if h.sh(show("MainPID")) == agent {
			h.t.Errorf("%s has not restarted the agent", script)
		}
		h.expectFile(configFile, strings.TrimSpace(settings))
	}
	restartContainerd()
	h.Eventually(func() error {
		if result := h.Try("", "exec", w.Name, "--", "cat", "/scratch/file"); result.Stdout != "kept\n" {
			return fmt.Errorf("after containerd's restart, exec gives %+v", result)
		}
		return nil
	})
	h.expectUndisturbed(w, "containerd's restart")
	w.Switch("quit", true)
	w.Await(node.Exited("main", 7))
}

func TestServiceKeepsSystemdInformedAndItsRestartsDisturbNoPod(t *testing.T) {
	h := attach(t, system)
	h.configure()
	h.startWatched()
	h.ApplyPod("task", `{restartPolicy: Never, containers: [{name: main}]}`)
	h.ApplyPod("stuck", `containers: [{name: main, image: "minilet.test/absent:1", imagePullPolicy: Never}]`)
	h.Apply("broken.yaml", "kind: [")
	web := h.startWitness()

	h.awaitOutput(show("StatusText"), "1 of 2 pods ready, 1 finished, manifests with errors: 1")
	h.sh("journalctl -b -u minilet PRIORITY=6 NAMESPACE=default POD=web CONTAINER=main REASON=Started | grep pod=web")
	h.sh("journalctl -b -u minilet PRIORITY=4 POD=stuck | grep absent")
	agent := h.sh(show("MainPID"))
	h.expectFile("/proc/"+agent+"/oom_score_adj", "-999")

	h.sh("systemctl reload minilet")
	h.awaitOutput("journalctl -b -o cat _PID="+agent+" | grep -c 'Reading the manifests again' || true", "1")
	h.awaitOutput(show("ActiveState"), "active")
	h.expectUndisturbed(web, "a reload")

	h.sh("kill -STOP " + agent)
	h.awaitOutput("test -e /proc/"+agent+" || "+show("ActiveState"), "active")
	h.sh("journalctl -b -u minilet | grep 'Watchdog timeout'")
	h.expectUndisturbed(web, "the watchdog")

	h.rideOutRestarts(web, func() {
		agent := h.sh(show("MainPID"))
		h.sh("systemctl stop containerd")
		late := h.ApplyPod("late", `containers: [{name: main, args: [wait]}]`)
		time.Sleep(watchdogLimit * 5 / 4) // What is under test is that nothing happens.
		h.sh("systemctl start containerd")
		late.Await(node.Ready)
		if h.sh(show("MainPID")) != agent {
			t.Error("the agent did not outlast containerd's absence")
		}
	})
	h.clear()
}

func TestRestartsDisturbNoPodOfAPrivateContainerd(t *testing.T) {
	h := attach(t, private)
	h.configure()
	h.sh("systemctl start minilet")
	const daemon = "pgrep --exact --cgroup /system.slice/minilet-containerd.scope containerd || true"
	first, web := h.sh(daemon), h.startWitness()
	h.expectTrafficToOutlive(func() { h.expectLogsToOutliveTheService(web) })
	h.rideOutRestarts(web, func() {
		if now := h.sh(daemon); now != first || now == "" {
			t.Fatalf("containerd in its scope was process %q, and is %q", first, now)
		}
		h.sh("kill " + first)
		h.Eventually(func() error {
			if now := h.sh(daemon); now == first || now == "" {
				return fmt.Errorf("the scope holds no new containerd, but %q", now)
			}
			return nil
		})
	})
	h.clear()
}
