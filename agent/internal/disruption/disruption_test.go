package disruption

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/store/storetest"
)

func ownedBy(kind string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "shop", Name: "web", OwnerReferences: []metav1.OwnerReference{{Kind: kind, Name: "web", Controller: new(true)}}}
}

// newBudgets has a budget for a Deployment of five replicas. Four of its pods are ready, and the last is not.
func newBudgets(t *testing.T, spec, podOwner string) (*Budgets, []*v1.Pod) {
	t.Helper()
	s, meta := store.New(slog.New(slog.DiscardHandler), "node"), metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: meta}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &budget.Spec); err != nil {
		t.Fatal(err)
	}
	storetest.Declare(t, s, budget, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: new(int32(5))}},
		&appsv1.ReplicaSet{ObjectMeta: ownedBy("Deployment"), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(9))}})
	for i := range 5 {
		pod := &v1.Pod{ObjectMeta: ownedBy(podOwner), Status: v1.PodStatus{Phase: v1.PodRunning}}
		if pod.Name, pod.UID = fmt.Sprint("web-", i), types.UID(fmt.Sprint(i)); i < 4 {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
		}
		s.Pods.Put(pod)
	}
	return New(s), s.Pods.List("")
}

func TestBudgetAllowsWhatKubernetesDoes(t *testing.T) {
	for _, test := range []struct {
		spec, owner    string
		allowed        int32
		ready, unready bool // whether such a pod may be evicted
	}{
		{"selector: {}, minAvailable: 2", "ReplicaSet", 2, true, true},
		{"selector: {}, minAvailable: 50%", "ReplicaSet", 1, true, true},
		{"selector: {}, maxUnavailable: 1", "ReplicaSet", 0, false, true},
		{"selector: {}, maxUnavailable: 30%", "ReplicaSet", 1, true, true},
		{"selector: {}, maxUnavailable: 0", "ReplicaSet", 0, false, false},
		{"selector: {}, maxUnavailable: 0, unhealthyPodEvictionPolicy: AlwaysAllow", "ReplicaSet", 0, false, true},
		{"selector: {}, maxUnavailable: 3", "DaemonSet", 0, false, false},
		{"selector: {}, minAvailable: 3", "DaemonSet", 1, true, true},
		{"selector: {matchLabels: {a: b}}, minAvailable: 5", "ReplicaSet", 0, true, true},
		{"minAvailable: 5", "ReplicaSet", 0, true, true},
	} {
		b, pods := newBudgets(t, test.spec, test.owner)
		b.publish()
		status, ready, unready := b.table.List("")[0].Status, b.Check(pods[0]), b.Check(pods[4])
		if status.DisruptionsAllowed != test.allowed || (ready == nil) != test.ready || (unready == nil) != test.unready {
			t.Errorf("%s, for a %s: the status is %+v; a ready pod gets %v, and an unready one %v", test.spec, test.owner, status, ready, unready)
		}
	}
}

func TestEvictionsThatComeTogetherDoNotOverdrawABudget(t *testing.T) {
	b, pods := newBudgets(t, "selector: {}, minAvailable: 2", "ReplicaSet")
	var evicted atomic.Int32
	var asking sync.WaitGroup
	for _, pod := range pods[:4] {
		asking.Go(func() {
			err := b.Spend(pod, func() error { evicted.Add(1); return nil })
			if err != nil && (!apierrors.IsTooManyRequests(err) || !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause)) {
				t.Errorf("the refusal is %#v", err)
			}
		})
	}
	if asking.Wait(); evicted.Load() != 2 {
		t.Errorf("%d pods were evicted", evicted.Load())
	}
}

func TestStatusFollowsThePods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, pods := newBudgets(t, "selector: {}, minAvailable: 2", "ReplicaSet")
		go b.Run(t.Context())
		for gone, want := range []int32{2, 1, 0} {
			time.Sleep(time.Second)
			if status := b.table.List("")[0].Status; status.DisruptionsAllowed != want || status.ObservedGeneration != 1 {
				t.Errorf("with %d pods gone the status is %+v", gone, status)
			}
			b.store.Pods.Delete("shop", pods[gone].Name)
		}
	})
}
