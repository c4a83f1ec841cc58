//go:build privileged

package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// finishedWork is a bare pod, a Job, and a Job whose pods have expired. All report on the pod's timeline.
type finishedWork struct {
	n   *node.Node
	pod *node.Pod
}

var finishedJobs = map[string]string{"kept": "", "expired": "ttlSecondsAfterFinished: 0,"}

func newFinishedWork(n *node.Node) finishedWork {
	w := finishedWork{n, n.ApplyPod("once", "restartPolicy: OnFailure\ncontainers: [{name: main}]")}
	for name, spec := range finishedJobs {
		n.Apply(name+".yaml", fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s template: {spec: {restartPolicy: Never, `+
			`volumes: [{name: timeline, hostPath: {path: %s}}], containers: [{name: main, image: %q, command: [/testapp, %[1]s], `+
			`volumeMounts: [{name: timeline, mountPath: /timeline}]}]}}}}`, name, spec, w.pod.Dir(), testhost.Image))
	}
	return w
}

func (w finishedWork) awaitSuccess() {
	w.pod.Await(node.Succeeded)
	w.awaitJobs("to be complete", func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobComplete })
	node.Await(w.n, "/api/v1/pods", "the pod to expire", func(pods []*v1.Pod) bool {
		return !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return strings.HasPrefix(pod.Name, "expired-") })
	})
}

func (w finishedWork) awaitJobs(what string, holds func(batchv1.JobCondition) bool) {
	node.Await(w.n, "/apis/batch/v1/jobs", "the Jobs "+what, func(jobs []*batchv1.Job) bool {
		return len(jobs) == len(finishedJobs) && !slices.ContainsFunc(jobs, func(job *batchv1.Job) bool { return !slices.ContainsFunc(job.Status.Conditions, holds) })
	})
}

func (w finishedWork) awaitDoubt() {
	w.pod.Await(node.Failed, explains("`minilet delete pod` runs it"))
	w.awaitJobs("to be in doubt", func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobFailed && c.Reason == "DamagedRecord" })
}

func (w finishedWork) expectRuns(t *testing.T, want int) {
	t.Helper()
	timeline := w.pod.Timeline()
	for _, name := range []string{"main", "kept", "expired"} {
		if got := timeline.Count(name + " start"); got != want {
			t.Errorf("%s has run %d times, want %d", name, got, want)
		}
	}
}

// expectRerunOnlyOnPurpose follows the start of an agent that has found all the records damaged.
func (w finishedWork) expectRerunOnlyOnPurpose(t *testing.T) {
	t.Helper()
	w.awaitDoubt()
	w.n.KillAgent()
	w.n.StartAgent()
	w.awaitDoubt()
	w.expectRuns(t, 1)
	w.n.Minilet("delete", "pod/once", "job/kept", "job/expired")
	w.awaitSuccess()
	w.expectRuns(t, 2)
}
