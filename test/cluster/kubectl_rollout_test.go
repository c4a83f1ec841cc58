//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/minilet/minilet/test/testhost"
)

func TestKubectlRollsEachKindOutAndBack(t *testing.T) {
	kubectlRun(t, func(u *kubectlUser) {
		const second = "minilet.test/testapp:2"
		u.Eventually(func() error {
			if !strings.Contains(u.Ctr("images", "list", "--quiet"), testhost.Image) {
				return errors.New("the test image is not imported")
			}
			return nil
		})
		u.Ctr("images", "tag", testhost.Image, second)
		for _, kind := range []string{"Deployment", "StatefulSet", "DaemonSet"} {
			u.kubectl("apply -f " + u.WriteFile("web.yaml", fmt.Sprintf(`
				apiVersion: apps/v1
				kind: %s
				metadata: {name: web, annotations: {kubernetes.io/change-cause: first}}
				spec:
				  selector: {matchLabels: {app: web}}
				  template:
				    metadata: {labels: {app: web}}
				    spec: {containers: [{name: main, image: %s, imagePullPolicy: Never, command: [/testapp, main, wait]}]}`, kind, testhost.Image)))
			web := kind + "/web"
			first := u.awaitRollout(web, testhost.Image)

			u.kubectl(`patch ` + web + ` -p {"metadata":{"annotations":{"kubernetes.io/change-cause":"second"}},"spec":{"template":{"metadata":{"labels":{"a":"b"}}}}}`)
			u.kubectl("set image "+web+" main="+second, "image updated")
			u.awaitRollout(web, second)
			u.kubectl("rollout history "+web, `^1 +first\n2 +second\n3 +second$`)
			u.kubectl("rollout history --revision=1 "+web, `Image:\s+`+regexp.QuoteMeta(testhost.Image))

			u.kubectl("rollout undo --to-revision=1 "+web, "rolled back")
			undone := u.awaitRollout(web, testhost.Image)
			u.kubectl("rollout history "+web, `^2 +second\n3 +second\n4 +first$`)
			u.kubectl("rollout undo --to-revision=4 "+web, "skipped rollback")
			u.kubectl("rollout restart "+web, "restarted")
			if restarted := u.awaitRollout(web, testhost.Image); restarted == undone || undone == first {
				t.Errorf("the pod of %s was %s, after the undo %s, and after the restart %s", web, first, undone, restarted)
			}

			switch kind {
			case "Deployment":
				u.pauseAndResume(web, second)
			case "StatefulSet":
				u.kubectl("scale --replicas=2 " + web)
				u.kubectl("rollout status " + web)
				u.expectNames("pods", "pod/web-0", "pod/web-1")
			}
			u.kubectl("delete --cascade=foreground " + web)
			u.expectNames("pods,replicasets,controllerrevisions")
		}
	})
}

// pauseAndResume is only for Deployments: kubectl pauses no other kind.
func (u *kubectlUser) pauseAndResume(web, image string) {
	u.kubectl("rollout pause "+web, "paused")
	u.kubectl("set image " + web + " main=" + image)
	generation := u.kubectl("get -o jsonpath={.metadata.generation} " + web)
	u.kubectl("wait --for=jsonpath={.status.observedGeneration}=" + generation + " " + web)
	u.kubectl("get pods -o jsonpath={.items[*].spec.containers[0].image}", `\A`+testhost.Image+`\z`)
	u.kubectl("rollout resume "+web, "resumed")
	u.awaitRollout(web, image)
	u.kubectl("rollout undo "+web, "rolled back")
	u.awaitRollout(web, testhost.Image)
}

// awaitRollout waits for `rollout status`, expects that one ready pod of this image is all that is not stopping, and
// returns its UID.
func (u *kubectlUser) awaitRollout(workload, image string) (uid string) {
	u.t.Helper()
	u.kubectl("rollout status " + workload)
	for _, pod := range u.Pods() {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if statuses := pod.Status.ContainerStatuses; uid != "" || pod.Spec.Containers[0].Image != image || len(statuses) == 0 || !statuses[0].Ready {
			u.t.Fatalf("%s has rolled out to %s, and yet:\n%s", workload, image, u.kubectl("get pods -o wide"))
		}
		uid = string(pod.UID)
	}
	if uid == "" {
		u.t.Fatalf("%s has rolled out with no pod", workload)
	}
	return uid
}
