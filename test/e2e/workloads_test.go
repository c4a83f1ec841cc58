//go:build privileged

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/test/internal/node"
	"github.com/minilet/minilet/test/testhost"
)

// podTemplate is one line of YAML. Its pods are labelled app=NAME, share the timeline of the pod NAME, and report there
// under their own names. spec and container are more fields, each with a comma after it.
func podTemplate(n *node.Node, name, spec, container string) string {
	return fmt.Sprintf(`{metadata: {labels: {app: %s}}, spec: {%s volumes: [{name: timeline, hostPath: {path: %s}}], containers: [{%s `+
		`name: main, image: %q, command: [/testapp, $(POD)], env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], `+
		`volumeMounts: [{name: timeline, mountPath: /timeline}]}]}}`, name, spec, n.Pod(name).Dir(), container, testhost.Image)
}

func applyWorkload(n *node.Node, kind, name, spec string) {
	apiVersion := "apps/v1"
	switch kind {
	case "Job", "CronJob":
		apiVersion = "batch/v1"
	case "ReplicationController":
		apiVersion = "v1"
	default:
		spec += ", selector: {matchLabels: {app: " + name + "}}"
	}
	n.Apply(name+".yaml", fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: %s}\nspec: {%s}", apiVersion, kind, name, spec))
}

// gatedVersion is ready while the switch of its name is on.
func gatedVersion(version string) string {
	return fmt.Sprintf("args: [http=8080, wait], readinessProbe: {httpGet: {path: /if/%s, port: 8080}, periodSeconds: 1},", version)
}

func awaitWorkload[T metav1.Object](n *node.Node, group, resource, name, what string, done func(T) bool) (found T) {
	node.Await(n, group+"/namespaces/default/"+resource, name+" "+what, func(objects []T) bool {
		return slices.ContainsFunc(objects, func(object T) bool { found = object; return object.GetName() == name && done(object) })
	})
	return found
}

func awaitDeploymentReason(n *node.Node, name string, generation int64, reason string) (message string) {
	awaitWorkload(n, "/apis/apps/v1", "deployments", name, "to say "+reason, func(d *appsv1.Deployment) bool {
		return d.Status.ObservedGeneration == generation && slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
			message = c.Message
			return c.Reason == reason
		})
	})
	return message
}

func awaitJobCondition(n *node.Node, name string, kind batchv1.JobConditionType) *batchv1.Job {
	return awaitWorkload(n, "/apis/batch/v1", "jobs", name, "to be "+string(kind), func(j *batchv1.Job) bool {
		return slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == kind })
	})
}

// awaitAppPods waits until an app has exactly so many pods, all of which meet the conditions, and returns them by name.
func awaitAppPods(n *node.Node, app string, count int, conditions ...node.Condition) (found []*v1.Pod) {
	node.Await(n, "/api/v1/namespaces/default/pods", fmt.Sprint(count, " pods of ", app, conditions), func(pods []*v1.Pod) bool {
		found = slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return pod.Labels["app"] != app })
		return len(found) == count && !slices.ContainsFunc(found, func(pod *v1.Pod) bool {
			return pod.DeletionTimestamp != nil || slices.ContainsFunc(conditions, func(c node.Condition) bool { return !c.Holds(pod) })
		})
	})
	slices.SortFunc(found, func(a, b *v1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func expectStarts(t *testing.T, n *node.Node, app string, want int) {
	t.Helper()
	timeline := n.Pod(app).Timeline()
	starts := slices.DeleteFunc(slices.Clone(timeline), func(m node.Mark) bool { return !strings.HasSuffix(m.Event, " start") })
	if len(starts) != want {
		t.Errorf("%s has had %d starts, want %d:\n%s", app, len(starts), want, timeline)
	}
}

func expectOneStartPerJob(t *testing.T, n *node.Node, cronJob string) {
	t.Helper()
	ran := map[string]bool{}
	for _, mark := range n.Pod(cronJob).Timeline() {
		if job := mark.Event[:strings.LastIndex(mark.Event, "-")]; strings.HasSuffix(mark.Event, " start") {
			if ran[job] {
				t.Errorf("%s ran twice", job)
			}
			ran[job] = true
		}
	}
	if len(ran) == 0 {
		t.Errorf("no Job of %s has run", cronJob)
	}
}

func TestWorkloadDeploymentSurvivesABadVersionAndAKill(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		deploy := func(version string) {
			applyWorkload(n, "Deployment", "web", "replicas: 2, progressDeadlineSeconds: 3, template: "+podTemplate(n, "web", "", gatedVersion(version)))
		}
		n.Pod("web").Switch("v1", true)
		deploy("v1")
		awaitDeploymentReason(n, "web", 1, "NewReplicaSetAvailable")
		first := awaitAppPods(n, "web", 2, node.Ready)

		deploy("bad")
		if message := awaitDeploymentReason(n, "web", 2, "ProgressDeadlineExceeded"); !strings.Contains(message, "still serving: 2") {
			t.Errorf("the status does not say that the old pods serve: %s", message)
		}
		awaitAppPods(n, "web", 3, node.Running)
		deploy("v1")
		awaitDeploymentReason(n, "web", 3, "NewReplicaSetAvailable")
		if now := awaitAppPods(n, "web", 2, node.Ready); now[0].UID != first[0].UID || now[1].UID != first[1].UID {
			t.Error("the rollback replaced pods that were well")
		}

		deploy("v2")
		awaitAppPods(n, "web", 3, node.Running)
		n.KillAgent()
		n.Pod("web").Switch("v2", true)
		n.StartAgent()
		awaitDeploymentReason(n, "web", 4, "NewReplicaSetAvailable")
		pod := awaitAppPods(n, "web", 2, node.Ready)[0]
		set := node.Get[*appsv1.ReplicaSet](n, "/apis/apps/v1/namespaces/default/replicasets/web-"+pod.Labels["pod-template-hash"])
		if !metav1.IsControlledBy(pod, set) || set.Status.AvailableReplicas != 2 || set.Annotations["deployment.kubernetes.io/revision"] != "4" {
			t.Errorf("pod %s has the owners %v, and its ReplicaSet is %v", pod.Name, pod.OwnerReferences, set)
		}
		expectStarts(t, n, "web", 2+1+2)
	})
}

func TestWorkloadSetsReplaceDeletedPodsAndFollowTheNode(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		applyWorkload(n, "ReplicaSet", "set", "replicas: 2, template: "+podTemplate(n, "set", "", "args: [wait],"))
		applyWorkload(n, "ReplicationController", "rc", "template: "+podTemplate(n, "rc", "", "args: [wait],"))
		applyWorkload(n, "DaemonSet", "daemon", "template: "+podTemplate(n, "daemon", "nodeSelector: {role: edge},", "args: [wait],"))
		awaitAppPods(n, "rc", 1, node.Ready)
		deleted := awaitAppPods(n, "set", 2, node.Ready)[0]
		n.Minilet("delete", "pod", deleted.Name)
		n.Pod(deleted.Name).AwaitGone()
		awaitAppPods(n, "set", 2, node.Ready)

		awaitWorkload(n, "/apis/apps/v1", "daemonsets", "daemon", "to want no pod", func(d *appsv1.DaemonSet) bool {
			return d.Status.ObservedGeneration == 1 && d.Status.DesiredNumberScheduled == 0
		})
		n.Minilet("cordon")
		n.Minilet("label", "role=edge")
		awaitAppPods(n, "daemon", 1, node.Ready)
		n.Minilet("label", "role-")
		awaitAppPods(n, "daemon", 0)
	})
}

func TestWorkloadStatefulSetKeepsOrderNamesAndData(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		apply := func(version string) {
			template := podTemplate(n, "db", "", "args: [mark="+version+", wait],")
			applyWorkload(n, "StatefulSet", "db", "replicas: 2, serviceName: peers, "+
				"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}], "+
				"template: "+strings.Replace(template, "volumeMounts: [", "volumeMounts: [{name: data, mountPath: /data}, ", 1))
		}
		apply("v1")
		if spec := awaitAppPods(n, "db", 2, node.Ready)[1].Spec; spec.Hostname != "db-1" || spec.Subdomain != "peers" {
			t.Errorf("db-1 is called %s.%s", spec.Hostname, spec.Subdomain)
		}
		n.Pod("db-1").Exec("main", "echo kept >/data/file")
		n.Pod("db").AwaitMarks("db-0 v1", "db-1 v1")
		apply("v2")
		n.Pod("db").AwaitOrder("db-1 exit", "db-1 v2")
		n.Pod("db").AwaitOrder("db-1 exit", "db-0 SIGTERM", "db-0 v2")

		n.Remove("db.yaml")
		awaitAppPods(n, "db", 0)
		apply("v3")
		awaitAppPods(n, "db", 2, node.Ready)
		if zero, one := n.Pod("db-0").Exec("main", "ls /data"), n.Pod("db-1").Exec("main", "cat /data/file"); zero != "" || one != "kept" {
			t.Errorf("db-0 has the files %q, and db-1 the data %q", zero, one)
		}
	})
}

func TestWorkloadJobRunsOnceUnlessItIsEditedOrDeleted(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		apply := func(name, spec, args string) { applyJob(n, name, spec, v1.RestartPolicyNever, args) }
		apply("good", "completions: 3, parallelism: 2, completionMode: Indexed", "mark=v1")
		apply("bad", "backoffLimit: 1", "exit=1")
		apply("slow", "activeDeadlineSeconds: 1", "wait")
		done := awaitJobCondition(n, "good", batchv1.JobComplete)
		if done.Status.Succeeded != 3 || done.Status.CompletedIndexes != "0-2" {
			t.Errorf("the status is %v", done.Status)
		}
		awaitJobCondition(n, "bad", batchv1.JobFailed)
		n.AwaitEvent("slow", "DeadlineExceeded", "")

		n.Minilet("delete", "pod", awaitAppPods(n, "good", 3, node.Succeeded)[0].Name)
		n.KillAgent()
		n.StartAgent()
		awaitAppPods(n, "good", 2, node.Succeeded)

		apply("good", "completions: 1", "mark=v2")
		awaitWorkload(n, "/apis/batch/v1", "jobs", "good", "to have run afresh", func(j *batchv1.Job) bool {
			return j.UID != done.UID && j.Status.CompletionTime != nil
		})
		expectStarts(t, n, "good", 3+1)
		expectStarts(t, n, "bad", 2)

		apply("endless", "completions: 1", "wait")
		first := awaitBegunPod(n, "endless")
		n.Minilet("delete", "job", "endless")
		first.AwaitGone()
		n.Pod("endless").AwaitOrder(first.Name+" exit", awaitBegunPod(n, "endless").Name+" start")
	})
}

func TestWorkloadCronJobFiresAndKeepsItsHistoryShort(t *testing.T) {
	node.Run(t, func(n *node.Node) {
		apply := func(suspend bool) {
			applyWorkload(n, "CronJob", "tick", fmt.Sprintf(`schedule: "@every 1s", timeZone: Asia/Kathmandu, concurrencyPolicy: Forbid, suspend: %t, `+
				"successfulJobsHistoryLimit: 1, jobTemplate: {spec: {template: %s}}", suspend, podTemplate(n, "tick", "restartPolicy: Never,", "")))
		}
		apply(false)
		n.AwaitEvent("tick", "SuccessfulDelete", "Deleted job")
		n.KillAgent()
		apply(true)
		n.StartAgent()
		awaitWorkload(n, "/apis/batch/v1", "cronjobs", "tick", "to rest", func(c *batchv1.CronJob) bool {
			return *c.Spec.Suspend && len(c.Status.Active) == 0 && c.Status.LastSuccessfulTime != nil
		})
		awaitAppPods(n, "tick", 1, node.Succeeded)
		expectOneStartPerJob(t, n, "tick")
	})
}
