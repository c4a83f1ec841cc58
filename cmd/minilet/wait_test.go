package main

import (
	"testing"

	"github.com/minilet/minilet/agent/agenttest/fake"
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
	receive(t, a.Watching)
	a.Stop()
	a.Start(fake.PendingPod("web"))
	receive(t, a.Watching)
	a.Pods.Put(fake.ReadyPod("web"))
	wait.expect(outcome{stdout: "pod/web condition met\n"})
}
