package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
)

func TestEditsLeadToThesePods(t *testing.T) {
	type edit struct{ image, spec, want string }
	for name, test := range map[string]struct {
		kind  string
		edits []edit
	}{
		"a bad version takes only the surge, and can be undone": {"Deployment", []edit{
			{"v1", "replicas: 3", "v1 v1 v1"}, {"bad", "replicas: 3", "bad v1 v1 v1"}, {"v1", "replicas: 3", "v1 v1 v1"},
		}},
		"a stuck rollout scales the version that works": {"Deployment", []edit{
			{"v1", "replicas: 1", "v1"}, {"bad", "replicas: 1", "bad v1"}, {"bad", "replicas: 3", "bad v1 v1 v1"}, {"bad", "replicas: 0", ""},
		}},
		"a pause holds the template but not the replicas": {"Deployment", []edit{
			{"v1", "paused: true", ""}, {"v1", "paused: false", "v1"}, {"v2", "paused: true, replicas: 2", "v1 v1"}, {"v2", "replicas: 2", "v2 v2"},
		}},
		"a ReplicaSet gives its template only to new pods": {"ReplicaSet", []edit{
			{"v1", "replicas: 1", "v1"}, {"v2", "replicas: 2", "v1 v2"}, {"v2", "replicas: 1", "v1"},
		}},
		"a daemon that surges keeps its old pod": {"DaemonSet", []edit{
			{"v1", "minReadySeconds: 0", "v1"}, {"bad", "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}", "bad v1"},
			{"v2", "minReadySeconds: 0", "v2"}, {"v3", "updateStrategy: {type: OnDelete}", "v2"},
		}},
		"a StatefulSet stops at a bad pod, and goes on when it is mended": {"StatefulSet", []edit{
			{"bad", "replicas: 3", "bad"}, {"v1", "replicas: 3", "v1 v1 v1"}, {"bad", "replicas: 3", "v1 v1 bad"}, {"v1", "replicas: 3", "v1 v1 v1"},
		}},
		"a version that a StatefulSet had only without pods can be mended": {"StatefulSet", []edit{
			{"bad", "replicas: 0", ""}, {"bad", "replicas: 3", "bad"}, {"v1", "replicas: 3", "v1 v1 v1"},
		}},
		"a partition holds the lower ordinals": {"StatefulSet", []edit{
			{"v1", "replicas: 1", "v1"}, {"v2", "replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}", "v1 v1 v2"}, {"v2", "replicas: 2", "v2 v2"},
		}},
		"parallel pods wait for none": {"StatefulSet", []edit{{"bad", "replicas: 2, podManagementPolicy: Parallel", "bad bad"}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for _, e := range test.edits {
				w.apply(test.kind, e.image, "TEMPLATE, "+e.spec)
				w.settle()
				w.expect(e.want)
				made := len(w.started)
				w.restart()
				w.settle()
				w.expectStarted(made)
			}
		})
	}
}

func TestRolloutsStayWithinTheirBoundsThroughCrashes(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, w := rand.New(rand.NewPCG(seed, 0)), newWorld(t)
			replicas, surge, unavailable := 1+random.IntN(5), random.IntN(3), random.IntN(3)
			kind, spec := "Deployment", "strategy: {rollingUpdate: {maxSurge: %d, maxUnavailable: %d}}"
			if seed%3 == 0 {
				kind, spec, surge = "StatefulSet", "minReadySeconds: %d, updateStrategy: {rollingUpdate: {maxUnavailable: %d}}", 0
			}
			if surge == 0 {
				unavailable++
			}
			spec = fmt.Sprintf("TEMPLATE, replicas: %d, "+spec, replicas, surge, unavailable)
			check := func() {
				if len(w.wanted) > replicas+surge || w.serving() < replicas-unavailable {
					t.Fatalf("%s {%s} wants %d pods, and %d serve", kind, spec, len(w.wanted), w.serving())
				}
			}
			w.apply(kind, "v1", spec)
			w.settle()
			for range 120 {
				switch names := append(w.names(), "none"); random.IntN(12) {
				case 0:
					w.apply(kind, []string{"v1", "v2", "v3", "bad"}[random.IntN(4)], spec)
				case 1:
					w.fuse = 1 + random.IntN(3)
				case 2:
					w.restart()
				case 3, 4, 5:
					w.sync()
				default:
					w.nudge(names[random.IntN(len(names))])
				}
				check()
			}
			w.apply(kind, "last", spec)
			w.settle(check)
			w.expect(strings.TrimSpace(strings.Repeat("last ", replicas)))
		})
	}
}

func TestDeletedPodOfAStuckRolloutKeepsItsVersion(t *testing.T) {
	w := newWorld(t)
	for _, image := range []string{"v1", "bad"} {
		w.apply("Deployment", image, "TEMPLATE")
		w.settle()
	}
	w.deletePod(w.started[0])
	w.expect("bad v1")
	w.expectStarted(3)
}

func (w *world) expectProgress(reason string) {
	w.t.Helper()
	d, _ := w.store.Deployments.Get("default", "app")
	if !slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Reason == reason }) {
		w.t.Fatalf("no %s among %v", reason, d.Status.Conditions)
	}
}

func TestRolloutIsNotOverUntilTheLastOldPodShowsThatItStops(t *testing.T) {
	w := newWorld(t)
	w.apply("Deployment", "v1", "TEMPLATE")
	w.settle()
	w.apply("Deployment", "v2", "TEMPLATE")
	w.settle(func() {
		shown, _ := w.store.Deployments.Get("default", "app")
		staying := slices.DeleteFunc(w.store.Pods.List(""), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
		if int(shown.Status.Replicas) < len(staying) {
			t.Fatalf("the status has %d replicas, and %d pods are not stopping", shown.Status.Replicas, len(staying))
		}
	})
	w.expect("v2")
}

func TestRolloutWaitsForMinReadySecondsAndTimesOutAcrossARestart(t *testing.T) {
	const spec = "TEMPLATE, minReadySeconds: 10, progressDeadlineSeconds: 60"
	w := newWorld(t)
	w.apply("Deployment", "v1", spec)
	w.settle()
	w.wait(10 * time.Second)
	w.apply("Deployment", "v2", spec)
	w.settle()
	w.wait(9 * time.Second)
	w.settle()
	w.expect("v1 v2")
	w.wait(time.Second)
	w.settle()
	w.expect("v2")
	w.expectProgress(reasonComplete)

	w.apply("Deployment", "bad", spec)
	w.wait(59 * time.Second)
	w.restart()
	w.expectProgress(reasonUpdating)
	w.wait(time.Second)
	w.expectProgress(reasonTimedOut)
}

func TestVersionsNeverOverlapWhereTheyMustNot(t *testing.T) {
	for kind, spec := range map[string]string{"Deployment": "TEMPLATE, strategy: {type: Recreate}", "DaemonSet": "TEMPLATE", "Job": "TEMPLATE"} {
		w := newWorld(t)
		for _, image := range []string{"v1", "v2"} {
			w.apply(kind, image, spec)
			w.settle(func() {
				if names := w.names(); len(names) > 1 {
					t.Fatalf("a %s has the pods %v at once", kind, names)
				}
			})
			w.expect(image)
		}
	}
}

func TestPauseDoesNotLetRecreateOverlapVersions(t *testing.T) {
	const spec = "TEMPLATE, strategy: {type: Recreate}"
	w := newWorld(t)
	w.apply("Deployment", "v1", spec)
	w.settle()
	w.apply("Deployment", "v2", spec)
	w.sync()
	if w.apply("Deployment", "v2", spec+", paused: true"); len(w.wanted) > 0 {
		t.Fatal("a new pod starts while the old one is there")
	}
	w.settle()
	w.expect("v2")
}

func TestRolloutWhoseDeadlinePassedWhileTheAgentWasDownGetsItsTimeAgain(t *testing.T) {
	w := newWorld(t)
	w.apply("Deployment", "bad", "TEMPLATE")
	w.settle()
	w.now = w.now.Add(time.Hour)
	w.restart()
	w.wait(599 * time.Second)
	w.expectProgress(reasonUpdating)
	w.wait(time.Second)
	w.expectProgress(reasonTimedOut)
	w.restart()
	w.expectProgress(reasonTimedOut)
}

// breakPods makes the pods of an image unready for good.
func (w *world) breakPods(image string) {
	for _, pod := range w.store.Pods.List("") {
		if pod = pod.DeepCopy(); imageOf(pod) == image {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionFalse}}
			w.store.Pods.Put(pod)
		}
	}
}

func TestTimeWithoutAnAgentDoesNotProveANewPod(t *testing.T) {
	for kind, spec := range map[string]string{
		"Deployment": "replicas: 1", "StatefulSet": "replicas: 2", "DaemonSet": "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}",
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			for _, image := range []string{"v1", "v1", "v1", "v2"} { // the repeats give each pod its time
				w.apply(kind, image, "TEMPLATE, minReadySeconds: 60, "+spec)
				w.settle()
				w.now = w.now.Add(time.Hour)
			}
			w.restart()
			w.wait(30 * time.Second) // what a readiness probe takes to fail, by default
			w.breakPods("v2")
			w.wait(time.Hour)
			w.settle()
			w.expect("v1 v2")
		})
	}
}

func TestParallelStatefulSetThatIsAllDownCanBeMended(t *testing.T) {
	const spec = "TEMPLATE, replicas: 3, podManagementPolicy: Parallel"
	w := newWorld(t)
	w.apply("StatefulSet", "v1", spec)
	w.settle()
	w.breakPods("v1")
	w.apply("StatefulSet", "bad", spec)
	w.settle()
	w.expect("v1 v1 bad")
	w.apply("StatefulSet", "v2", spec)
	w.settle()
	w.expect("v2 v2 v2")
}

func TestStatefulSetStartsUpwardsAndUpdatesDownwards(t *testing.T) {
	const spec = `TEMPLATE, replicas: 3, ordinals: {start: 1},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}]`
	w := newWorld(t)
	for _, image := range []string{"v1", "v2"} {
		w.apply("StatefulSet", image, spec)
		w.settle()
	}
	w.apply("StatefulSet", "v3", spec+", updateStrategy: {type: OnDelete}")
	w.deletePod("app-2")
	w.expect("v2 v3 v2")
	if got := strings.Join(w.started, " "); got != "app-1 app-2 app-3 app-3 app-2 app-1 app-2" {
		t.Errorf("the pods were made in the order %s", got)
	}
	name := w.wanted["app-3"].Spec.Volumes[0].PersistentVolumeClaim.ClaimName
	if _, exists := w.store.Claims.Get("default", name); name != "data-app-3" || !exists {
		t.Errorf("app-3 mounts the claim %q, which exists: %t", name, exists)
	}
}

func TestNoScheduleTaintKeepsADaemonButStartsNone(t *testing.T) {
	w := newWorld(t)
	w.apply("DaemonSet", "v1", "TEMPLATE")
	w.settle()
	w.matches = func(spec *v1.PodSpec) bool {
		return slices.ContainsFunc(spec.Tolerations, func(t v1.Toleration) bool { return t.Key == "" })
	}
	w.settle()
	w.expect("v1")
	w.deletePod(w.started[0])
	w.expect("")
}
