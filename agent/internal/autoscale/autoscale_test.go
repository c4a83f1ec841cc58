package autoscale

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/admit"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

const (
	halfCPU   = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}"
	queue     = "{type: External, external: {metric: {name: queue}, target: {type: Value, value: 1}}}"
	onCPU     = "metrics: [" + halfCPU + "], "
	atOnce    = "behavior: {scaleDown: {stabilizationWindowSeconds: 0}}"
	unknown   = -1 // as a pod's CPU: it has not been measured
	justReady = -2 // it has just started, and is busy
)

var dawn = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func newAutoscaler(t *testing.T, spec string) autoscaler {
	t.Helper()
	a := new(autoscalingv2.HorizontalPodAutoscaler)
	text := "{metadata: {namespace: shop, name: web}, spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 10, " + spec + "}}"
	if err := yaml.UnmarshalStrict([]byte(text), a); err != nil {
		t.Fatal(err)
	}
	if errs, _ := admit.Admit(nil, a, admit.Policy{}); len(errs) > 0 {
		t.Fatal(errs)
	}
	return a
}

// newPod requests 100m of CPU, and has been ready since it started.
func newPod(i int, started time.Time) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("web-", i), UID: types.UID(fmt.Sprint(i))},
		Spec: v1.PodSpec{Containers: []v1.Container{{
			Name: "app", Resources: v1.ResourceRequirements{Requests: v1.ResourceList{"cpu": resource.MustParse("100m")}},
		}}},
		Status: v1.PodStatus{Phase: v1.PodRunning, StartTime: &metav1.Time{Time: started}, Conditions: []v1.PodCondition{
			{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Time{Time: started}},
		}},
	}
}

func newSample(now time.Time, millicores ...int64) sample {
	s := sample{now: now, replicas: int32(len(millicores)), usage: map[types.UID]podUsage{}}
	for i, used := range millicores {
		pod := newPod(i, dawn.Add(-time.Hour))
		if used == justReady {
			pod, used = newPod(i, now), 1000
		}
		if s.pods = append(s.pods, pod); used != unknown {
			s.usage[pod.UID] = podUsage{"app": {"cpu": *resource.NewMilliQuantity(used, resource.DecimalSI), "memory": resource.MustParse("30Mi")}}
		}
	}
	return s
}

func TestOneSampleGivesKubernetesReplicas(t *testing.T) {
	for _, test := range []struct {
		spec   string
		cpu    []int64
		want   int32
		reason string
	}{
		{onCPU, []int64{75, 75}, 3, "DesiredWithinRange"},
		{onCPU, []int64{54, 54}, 2, "ValidMetricFound"},
		{onCPU + "behavior: {scaleUp: {tolerance: 0.05}}", []int64{54, 54}, 3, "ValidMetricFound"},
		{onCPU, []int64{900}, 4, "ScaleUpLimit"},
		{onCPU + "behavior: {}", []int64{900}, 5, "ScaleUpLimit"},
		{onCPU + "behavior: {scaleUp: {selectPolicy: Min}}", []int64{900}, 2, "ScaleUpLimit"},
		{onCPU + "behavior: {scaleUp: {selectPolicy: Disabled}}", []int64{900}, 1, "ScaleUpLimit"},
		{onCPU + "behavior: {scaleUp: {stabilizationWindowSeconds: 60}}", []int64{900}, 1, "ScaleUpStabilized"},
		{onCPU, slices.Repeat([]int64{900}, 6), 10, "TooManyReplicas"},
		{onCPU, []int64{5, 5, 5}, 3, "ScaleDownStabilized"},
		{onCPU + atOnce, []int64{0, 0, 0}, 1, "TooFewReplicas"},
		{onCPU + atOnce, []int64{10, 10, 10, unknown}, 3, "ValidMetricFound"},
		{onCPU, []int64{80, unknown}, 2, "ValidMetricFound"},
		{onCPU, []int64{80, justReady}, 2, "ValidMetricFound"},
		{onCPU, []int64{unknown}, 1, "FailedGetResourceMetric"},
		{onCPU, nil, 0, "ScalingDisabled"},
		{onCPU + "minReplicas: 3", []int64{0}, 3, "SucceededGetScale"},
		{"metrics: [" + queue + "]", []int64{900}, 1, "FailedGetExternalMetric"},
		{"metrics: [" + queue + "," + halfCPU + "]", []int64{100}, 2, "ValidMetricFound"},
		{"metrics: [" + queue + "," + halfCPU + "], " + atOnce, []int64{0, 0}, 2, "FailedGetExternalMetric"},
		{"metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 1}}}]", []int64{0}, 1, "FailedGetResourceMetric"},
		{"metrics: [{type: ContainerResource, containerResource: {name: memory, container: app, target: {type: AverageValue, averageValue: 10Mi}}}]", []int64{0}, 3, "ValidMetricFound"},
	} {
		a, s := newAutoscaler(t, test.spec), newSample(dawn, test.cpu...)
		d := decide(&a.Spec, s, history{})
		conditions := nextStatus(a, s, d).Conditions
		if d.replicas != test.want || !slices.ContainsFunc(conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool { return c.Reason == test.reason }) {
			t.Errorf("%s at %v: %d replicas with %v, not %d with %s", test.spec, test.cpu, d.replicas, conditions, test.want, test.reason)
		}
	}
}

func TestIdlePodsGoAfterTheWindowAndAtThePolicysRate(t *testing.T) {
	a := newAutoscaler(t, onCPU+"behavior: {scaleDown: {stabilizationWindowSeconds: 30, policies: [{type: Pods, value: 2, periodSeconds: 45}]}}")
	var past history
	got := []int32{6}
	for i := range 9 {
		s := newSample(dawn.Add(time.Duration(i)*period), make([]int64, got[i])...)
		d := decide(&a.Spec, s, past)
		past, got = d.history, append(got, d.replicas)
		past.changes = remember(past.changes, record{s.now, d.replicas - s.replicas})
	}
	if want := []int32{6, 6, 6, 4, 4, 4, 2, 2, 2, 1}; !slices.Equal(got, want) {
		t.Errorf("the replicas went %v, not %v", got, want)
	}
}

func TestFilesWorkloadKeepsItsAutoscalersReplicasUntilThatGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.New(slog.New(slog.DiscardHandler), "node")
		writeFile := func(replicas int32) {
			web := &appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
				Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{}},
			}
			if err := s.Stage(func(tx *store.Tx) error { tx.MarkComplete(); return tx.Put(store.Directory, tx.KeepAutoscaled(web)) }); err != nil {
				t.Fatal(err)
			}
		}
		expect := func(when string, replicas int32, generation int64) {
			t.Helper()
			time.Sleep(10 * period)
			if web, _ := s.Deployments.Get("shop", "web"); *web.Spec.Replicas != replicas || web.Generation != generation {
				t.Fatalf("%s there are %d replicas in generation %d, not %d in %d", when, *web.Spec.Replicas, web.Generation, replicas, generation)
			}
		}
		var measured atomic.Int32
		go Run(t.Context(), s, func(context.Context) (*stats.Summary, error) {
			measured.Add(1)
			return &stats.Summary{Pods: []stats.PodStats{{PodRef: stats.PodReference{UID: "0"}, Containers: []stats.ContainerStats{
				{Name: "app", CPU: &stats.CPUStats{UsageNanoCores: new(uint64(150e6))}, Memory: &stats.MemoryStats{}},
			}}}}, nil
		})
		s.Pods.Put(newPod(0, time.Now().Add(-time.Hour)))
		writeFile(1)
		a := newAutoscaler(t, onCPU)
		storetest.Declare(t, s, a)
		expect("under load", 3, 2)
		writeFile(2)
		expect("after an edit of the file", 3, 2)
		storetest.Remove(t, s, a)
		expect("without the autoscaler", 2, 3)
		before := measured.Load()
		if expect("later", 2, 3); measured.Load() != before {
			t.Error("pods are measured though there is no autoscaler")
		}
	})
}

func TestALastingFailureIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := store.New(slog.New(slog.DiscardHandler), "node")
		go Run(t.Context(), s, func(context.Context) (*stats.Summary, error) { return new(stats.Summary), nil })
		storetest.Declare(t, s, newAutoscaler(t, onCPU))
		time.Sleep(10 * period)
		if events := s.Events.List(""); len(events) != 1 || events[0].Reason != "FailedGetScale" || events[0].Count != 1 {
			t.Errorf("got %v", events)
		}
	})
}
