//go:build privileged

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

const podsOfDefault = "/api/v1/namespaces/default/pods"

func createPod(n *node.Node, name, spec string, edits ...func(*v1.Pod)) (*node.Pod, *v1.Pod) {
	return n.Pod(name), node.Send[*v1.Pod](n, http.MethodPost, podsOfDefault, n.Pod(name).Manifest(spec, edits...), http.StatusCreated)
}

func patchPod(n *node.Node, name, patch string) *v1.Pod {
	return node.Send[*v1.Pod](n, http.MethodPatch, podsOfDefault+"/"+name, patch, http.StatusOK)
}

func deleteAt(n *node.Node, path string) {
	node.Send[struct{}](n, http.MethodDelete, path, "", http.StatusOK)
}

func expectMarks(t *testing.T, pod *node.Pod, event string, want int) {
	t.Helper()
	if got := pod.Timeline().Count(event); got != want {
		t.Errorf("pod %s has %q %d times, want %d", pod.Name, event, got, want)
	}
}

func TestPodOfTheAPIIsOnePodUntilItIsDeleted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const spec = "containers: [{name: main, args: [wait]}, {name: side, args: [wait]}]"
		pod, created := createPod(n, "web", spec, func(p *v1.Pod) { p.Finalizers = []string{"example.com/hold"} })
		once, _ := createPod(n, "once", "{restartPolicy: Never, containers: [{name: main}]}")
		if got := pod.Get(); got.UID != created.UID || created.Status.Phase == "" {
			t.Fatalf("the POST has answered %v, and a GET has the UID %s", created, got.UID)
		}
		pod.Await(node.Ready)
		once.Await(node.Succeeded)
		if got := patchPod(n, "web", "metadata: {labels: {a: b}}"); got.Labels["a"] != "b" || got.Status.PodIP == "" {
			t.Errorf("the PATCH has answered %v", got)
		}
		node.Send[metav1.Status](n, http.MethodPatch, podsOfDefault+"/web", "spec: {hostname: other}", http.StatusUnprocessableEntity)

		const second = "example.test/second:1"
		n.Ctr("images", "tag", testhost.Image, second)
		patchPod(n, "web", "spec: {containers: [{name: side, image: "+second+"}]}")
		pod.Await(node.Restarted("side", 1), node.Ready)
		n.KillAgent()
		n.StartAgent()
		if got := pod.Await(node.Ready); got.UID != created.UID || got.Labels["a"] != "b" {
			t.Errorf("after a restart the pod is %v", got.ObjectMeta)
		}

		deleted := node.Send[*v1.Pod](n, http.MethodDelete, podsOfDefault+"/web?gracePeriodSeconds=90", "", http.StatusOK)
		if grace := deleted.DeletionGracePeriodSeconds; deleted.DeletionTimestamp == nil || grace == nil || *grace != 90 {
			t.Errorf("the DELETE has answered %v", deleted.ObjectMeta)
		}
		pod.Await(node.Succeeded, node.Terminating)
		n.KillAgent()
		n.StartAgent()
		pod.Await(node.Succeeded, node.Terminating)
		node.Send[metav1.Status](n, http.MethodPost, podsOfDefault, pod.Manifest(spec), http.StatusConflict)
		patchPod(n, "web", "metadata: {finalizers: null}")
		pod.AwaitGone()
		expectMarks(t, pod, "main start", 1)

		// A file takes over both a pod that runs and one that has finished.
		_, created = createPod(n, "web", spec)
		pod.Await(node.Ready)
		pod.Apply(spec)
		once.Apply("{restartPolicy: Never, containers: [{name: main}]}")
		fromFile := node.Condition{What: "a file's", Holds: func(p *v1.Pod) bool { return p.Annotations["minilet.dev/file"] != "" }}
		once.Await(fromFile, node.Succeeded)
		if got := pod.Await(fromFile, node.Ready); got.UID != created.UID {
			t.Error("the file has replaced the pod")
		}
		n.Clear()
		expectMarks(t, pod, "main start", 2)
		expectMarks(t, once, "main start", 1)
	})
}

func TestPodOfTheAPIComesBackAfterADrainAndHearsOfPolicies(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		const spec = "containers: [{name: main, args: [wait]}]"
		pod, first := createPod(n, "web", spec)
		pod.Await(node.Ready)
		n.Minilet("drain")
		waiting := pod.Await(node.Replacing(first), node.Has(v1.PodScheduled, v1.ConditionFalse))
		patchPod(n, "web", "spec: {tolerations: [{operator: Exists}]}")
		if got := pod.Await(node.Ready); got.UID != waiting.UID {
			t.Error("a toleration has replaced the pod")
		}

		node.Send[struct{}](n, http.MethodPost, "/api/v1/namespaces/default/resourcequotas",
			`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: "1"}}}`, http.StatusCreated)
		for more, cause := range map[string]string{"": "ResourceQuota few", "priorityClassName: missing": "PriorityClass missing"} {
			refusal := node.Send[metav1.Status](n, http.MethodPost, podsOfDefault, n.Pod("other").Manifest(fmt.Sprintln(spec)+more), http.StatusForbidden)
			if !strings.Contains(refusal.Message, cause) {
				t.Errorf("the refusal does not name %s: %s", cause, refusal.Message)
			}
		}
		deleteAt(n, podsOfDefault+"/web")
	})
}
