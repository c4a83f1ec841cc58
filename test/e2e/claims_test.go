//go:build privileged

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

func applyClaim(n *node.Node, mode v1.PersistentVolumeAccessMode) {
	n.Apply("claim.yaml", fmt.Sprintf(`
		apiVersion: v1
		kind: PersistentVolumeClaim
		metadata: {name: data}
		spec: {accessModes: [%s], resources: {requests: {storage: 1Mi}}}`, mode))
}

const claimUser = `
	containers: [{name: main, args: [wait], volumeMounts: [{name: data, mountPath: /data}]}]
	volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]`

func TestClaimOutlivesEverythingUntilItIsDeletedByName(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		expectRefusal := func(why string) {
			t.Helper()
			n.Eventually(func() error {
				result := n.Try("", "delete", "pvc", "data")
				if result.Code == 0 {
					t.Fatalf("the claim was deleted, want a refusal that names %s", why)
				}
				if !strings.Contains(result.Stderr, why) {
					return fmt.Errorf("the refusal does not name %s: %s", why, result.Stderr)
				}
				return nil
			})
		}
		pod := n.ApplyPod("db", claimUser)
		pod.AwaitEvent("FailedMount", `"data" not found`)
		applyClaim(n, v1.ReadWriteOnce)
		first := pod.Await(node.Ready)
		pod.Exec("main", "echo precious >/data/file; chmod 600 /data/file")
		expectRefusal("claim.yaml")

		n.Remove("claim.yaml")
		expectRefusal("pod db")
		pod.Apply(claimUser+"\nsecurityContext: {runAsUser: 1000, fsGroup: 2000}").Await(node.Replacing(first), node.Ready)
		expectInside(t, pod, "main", answers{"cat /data/file; stat -c '%a %g' /data/file": "precious 660 2000"})

		n.Clear()
		n.StopAgent()
		n.Minilet(append([]string{"reset"}, n.AgentFlags()...)...)
		n.StartAgent()
		pod.Apply(strings.Replace(claimUser, "claimName: data", "claimName: data, readOnly: true", 1)).Await(node.Ready)
		expectInside(t, pod, "main", answers{"cat /data/file": "precious", writable("/data/file"): "no"})

		n.Clear()
		claim := node.Get[v1.PersistentVolumeClaim](n, "/api/v1/namespaces/default/persistentvolumeclaims/data")
		file := claim.Annotations["minilet.dev/path"] + "/file"
		if got := n.ReadFile(file); got != "precious\n" || claim.Status.Phase != v1.ClaimBound {
			t.Errorf("the claim is %s, and its folder holds %q", claim.Status.Phase, got)
		}
		n.Minilet("delete", "pvc", "data")
		if _, err := os.Stat(file); err == nil {
			t.Error("the claim's data has outlived its deletion")
		}
	})
}

func TestReadWriteOncePodClaimServesOnePodAtATime(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyClaim(n, v1.ReadWriteOncePod)
		first := n.ApplyPod("first", claimUser)
		first.AwaitMarks("main start")
		second := n.ApplyPod("second", claimUser)
		second.AwaitEvent("VolumeRestrictions", "in use by pod default/first")
		first.Remove()
		if left, came := first.AwaitMarks("main exit")[0].At, second.AwaitMarks("main start")[0].At; came.Before(left) {
			t.Error("two pods have had the claim at once")
		}
	})
}
