package main

import (
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/agenttest/fake"
)

func TestDeleteWaitsForTheOldPodOnly(t *testing.T) {
	a := agentWithPods(t)
	a.Node.OnDeletePod = func(string, *int64) error { return nil }
	a.launch("delete pod web --timeout=50ms", "").expect(outcome{
		stdout: "pod \"web\" deleted\n", stderr: "error: timed out waiting for the condition on pods/web\n", code: 1,
	})

	deletion := a.launch("delete pod web", "")
	deletion.expectLine(`pod "web" deleted`)
	successor := fake.PendingPod("web")
	successor.UID = "successor"
	a.Pods.Put(successor)
	deletion.expect(outcome{})
}

func TestDeletePassesOnTheGracePeriod(t *testing.T) {
	a := agentWithPods(t)
	graces := make(chan string, 1)
	a.Node.OnDeletePod = func(_ string, grace *int64) error {
		if grace == nil {
			graces <- "the pod's"
		} else {
			graces <- fmt.Sprint(*grace)
		}
		return nil
	}
	for flags, want := range map[string]string{
		"": "the pod's", " --grace-period=5": "5", " --now": "1", " --grace-period=0": "1", " --grace-period=0 --force": "0",
	} {
		a.prints("delete pod -l app=web --wait=false"+flags, `pod "web" deleted`)
		if got := receive(t, graces); got != want {
			t.Errorf("delete%s: grace period %s, want %s", flags, got, want)
		}
	}
	a.fails("delete pods", "no name was specified")
	a.fails("delete pod gone", `pods "gone" not found`)
	a.prints("delete pod gone --ignore-not-found")
}

func TestDeleteClaimReportsTheNodesRefusal(t *testing.T) {
	a := newAgent(t)
	a.Claims.Put(&v1.PersistentVolumeClaim{ObjectMeta: fake.Metadata("default", "idle")})
	a.Claims.Put(&v1.PersistentVolumeClaim{ObjectMeta: fake.Metadata("default", "busy")})
	a.Node.OnDeleteClaim = func(name string) error {
		if name == "busy" {
			return apierrors.NewConflict(v1.Resource("persistentvolumeclaims"), name, errors.New("pod web uses it"))
		}
		a.Claims.Delete("default", name)
		return nil
	}
	a.prints("delete pvc idle", `persistentvolumeclaim "idle" deleted`)
	a.fails("delete pvc busy", "pod web uses it")
}

func TestDeleteNamesTheFileToEdit(t *testing.T) {
	a := newAgent(t)
	a.ConfigMaps.Put(&v1.ConfigMap{ObjectMeta: fake.Metadata("default", "settings")})
	a.fails("delete cm settings", `Error from server (Forbidden): configmaps "settings" is forbidden: it comes from the manifest directory: edit settings.yaml there`)
}
