//go:build privileged

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/test/internal/node"
)

func applyJob(n *node.Node, name, spec string, policy v1.RestartPolicy, args string) {
	applyWorkload(n, "Job", name, spec+", template: "+podTemplate(n, name, "restartPolicy: "+string(policy)+",", "args: ["+args+"],"))
}

// awaitBegunPod returns an app's only pod, once its process has reported.
func awaitBegunPod(n *node.Node, app string) *node.Pod {
	name := awaitAppPods(n, app, 1, node.Running)[0].Name
	n.Pod(app).AwaitMarks(name + " start")
	return n.Pod(name)
}

// Killed containers, and a run directory without its mark of this boot, stand in for the reboot.
func TestWorkloadRebootRepeatsOnlyWhatItCutShort(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyJob(n, "done", "completions: 1", v1.RestartPolicyOnFailure, "")
		applyJob(n, "cut", "backoffLimit: 1", v1.RestartPolicyNever, "await=go")
		applyWorkload(n, "CronJob", "tick", `schedule: "@every 1s", concurrencyPolicy: Forbid, `+
			"jobTemplate: {spec: {backoffLimit: 0, template: "+podTemplate(n, "tick", "restartPolicy: Never,", "args: [wait],")+"}}")
		done := awaitJobCondition(n, "done", batchv1.JobComplete)
		tick := awaitBegunPod(n, "tick")
		firstJob := tick.Get().OwnerReferences[0].Name
		processes := []int{tick.PID("main"), awaitBegunPod(n, "cut").PID("main")}

		n.KillAgent()
		for _, pid := range processes {
			must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
		must(t, os.Remove(filepath.Join(n.RunDir, "boot")))
		n.Pod("cut").Switch("go", true)
		n.StartAgent()

		if status := awaitJobCondition(n, "cut", batchv1.JobComplete).Status; status.Failed != 1 || status.Succeeded != 1 {
			t.Errorf("the Job that was cut short has the status %v", status)
		}
		awaitJobCondition(n, firstJob, batchv1.JobFailed)
		for _, pod := range awaitAppPods(n, "tick", 2) {
			n.Pod("tick").AwaitMarks(pod.Name + " start")
		}
		if now := awaitJobCondition(n, "done", batchv1.JobComplete); now.UID != done.UID {
			t.Error("the finished Job was made anew")
		}
		expectStarts(t, n, "done", 1)
		expectStarts(t, n, "cut", 2)
		expectOneStartPerJob(t, n, "tick")
	})
}

func TestWorkloadDamagedRecordsCostNoPodAndRepeatNoJob(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyWorkload(n, "Deployment", "web", "template: "+podTemplate(n, "web", "", "args: [wait],"))
		applyJob(n, "done", "completions: 1", v1.RestartPolicyNever, "")
		awaitJobCondition(n, "done", batchv1.JobComplete)
		before := awaitBegunPod(n, "web").Get()

		n.StopAgent()
		records, _ := filepath.Glob(filepath.Join(n.StateDir, "store", "*.db"))
		for _, path := range records {
			must(t, os.Truncate(path, 0))
		}
		n.StartAgent()

		n.AwaitEvent(node.Name, "DamagedRecord", "objects.db")
		awaitDeploymentReason(n, "web", 1, "NewReplicaSetAvailable")
		awaitJobCondition(n, "done", batchv1.JobComplete)
		if awaitAppPods(n, "web", 1, node.Ready)[0].UID != before.UID {
			t.Error("the Deployment's pod was replaced")
		}
		expectStarts(t, n, "done", 1)
	})
}

func TestWorkloadJobCountsADrainAndItsRestartsAsFailures(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyJob(n, "crashing", "backoffLimit: 2", v1.RestartPolicyOnFailure, "exit=1")
		applyJob(n, "never", "backoffLimit: 1", v1.RestartPolicyNever, "await=go")
		applyJob(n, "onfailure", "backoffLimit: 1", v1.RestartPolicyOnFailure, "await=go")
		awaitJobCondition(n, "crashing", batchv1.JobFailed)
		n.AwaitEvent("crashing", "BackoffLimitExceeded", "")
		awaitAppPods(n, "crashing", 0)

		jobs := []string{"never", "onfailure"}
		for _, name := range jobs {
			awaitBegunPod(n, name)
		}
		n.Minilet("drain")
		for _, name := range jobs {
			awaitAppPods(n, name, 1, node.Has(v1.PodScheduled, v1.ConditionFalse))
			n.Pod(name).Switch("go", true)
		}
		n.Minilet("uncordon")
		for _, name := range jobs {
			if status := awaitJobCondition(n, name, batchv1.JobComplete).Status; status.Failed != 1 || status.Succeeded != 1 {
				t.Errorf("%s has the status %v", name, status)
			}
			expectStarts(t, n, name, 2)
		}
	})
}

func TestWorkloadDeploymentReplacesADeletedPodAndShowsInTheCLI(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyWorkload(n, "Deployment", "web", "template: "+podTemplate(n, "web", "", "args: [log=1, wait],"))
		deleted := awaitBegunPod(n, "web")
		n.Minilet("delete", "pod", deleted.Name)
		deleted.AwaitGone()
		awaitBegunPod(n, "web").AwaitLog("main", "line 1")
		expectStarts(t, n, "web", 2)

		for _, command := range [][2]string{
			{"wait deploy/web --for=condition=Available --timeout=80s", "deployment.apps/web condition met"},
			{"get deploy", "1/1"}, {"describe deploy/web", "1 desired | 1 updated | 1 total | 1 available"}, {"logs deploy/web", "line 1"},
		} {
			if printed := n.Minilet(strings.Fields(command[0])...); !strings.Contains(printed, command[1]) {
				t.Errorf("%s printed no %q:\n%s", command[0], command[1], printed)
			}
		}
	})
}
