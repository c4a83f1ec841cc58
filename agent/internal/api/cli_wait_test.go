package api

import (
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestWaitChecksEachFormOfGoal(t *testing.T) {
	a := agentWithPods(t)
	for _, goal := range []string{
		"create", "condition=ready", "condition=Ready=true", "jsonpath={.status.phase}=Running", "jsonpath={.status.podIP}",
		"jsonpath=status.containerStatuses[0].restartCount=0", `jsonpath={.status.conditions[?(@.type=="Ready")].status}=True`,
	} {
		a.prints("wait pod/web --timeout=0 --for="+goal, "pod/web condition met")
	}
	for _, goal := range []string{"delete", "condition=Ready=false", "jsonpath={.status.phase}=Failed", "jsonpath={.status.containerStatuses[5]}"} {
		a.fails("wait pod/web --timeout=0 --for="+goal, "error: timed out waiting for the condition on pods/web\n")
	}
	a.prints("wait pod/gone --for=delete")
	a.fails("wait pods --all --for=condition=Ready --timeout=50ms", "on pods/db\n")
	a.fails("wait pod/gone --for=create --timeout=50ms", "on pods/gone: none was found")
	a.fails("wait pod/web --for=ready", "unrecognized condition")
	a.fails("wait pod/web --for=jsonpath={.status[}", "is not a JSONPath")
	a.fails("wait pod/web", "--for must be specified")
	a.fails("wait pods --for=create", "no name was specified")
}

func TestWaitOutlastsAMissingPodAndARestart(t *testing.T) {
	a := newAgent(t)
	wait := a.launch("wait pod web --for=condition=Ready --timeout=1m", "")
	receive(t, a.watching)
	a.stop()
	a.start(pendingPod("web"))
	receive(t, a.watching)
	a.Pods.Put(readyPod("web"))
	wait.expect(outcome{stdout: "pod/web condition met\n"})
}

func TestDeleteWaitsForTheOldPodOnly(t *testing.T) {
	a := agentWithPods(t)
	a.node.deletePod = func(string, *int64) error { return nil }
	a.launch("delete pod web --timeout=50ms", "").expect(outcome{
		stdout: "pod \"web\" deleted\n", stderr: "error: timed out waiting for the condition on pods/web\n", code: 1,
	})

	deletion := a.launch("delete pod web", "")
	deletion.expectLine(`pod "web" deleted`)
	successor := pendingPod("web")
	successor.UID = "successor"
	a.Pods.Put(successor)
	deletion.expect(outcome{})
}

func TestDeletePassesOnTheGracePeriod(t *testing.T) {
	a := agentWithPods(t)
	graces := make(chan string, 1)
	a.node.deletePod = func(_ string, grace *int64) error {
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
	a.Claims.Put(&v1.PersistentVolumeClaim{ObjectMeta: metadata("default", "idle")})
	a.Claims.Put(&v1.PersistentVolumeClaim{ObjectMeta: metadata("default", "busy")})
	a.node.deleteClaim = func(name string) error {
		if name == "busy" {
			return apierrors.NewConflict(v1.Resource("persistentvolumeclaims"), name, errors.New("pod web uses it"))
		}
		a.Claims.Delete("default", name)
		return nil
	}
	a.prints("delete pvc idle", `persistentvolumeclaim "idle" deleted`)
	a.fails("delete pvc busy", "pod web uses it")
}
