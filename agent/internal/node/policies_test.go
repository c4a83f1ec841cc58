package node

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/minilet/minilet/agent/internal/store/storetest"
)

func TestPriorityComesFromTheClass(t *testing.T) {
	r := newRig(t)
	classes := r.config.Store.PriorityClasses
	early := r.ask("early", "priorityClassName: calm")
	r.expect("PriorityClassNotFound", early)
	declare(r, classes, "metadata: {name: calm}, value: 50, preemptionPolicy: Never, globalDefault: true")
	declare(r, classes, "metadata: {name: usual}, value: 10, globalDefault: true")
	if *early.spec.Priority != 50 || *early.spec.PreemptionPolicy != v1.PreemptNever {
		t.Errorf("the pod runs with %+v", early.spec)
	}
	for spec, want := range map[string]int32{"": 10, "priority: 7": 7, "priorityClassName: system-node-critical": 2_000_001_000} {
		if got := *r.ask("web", spec).spec.Priority; got != want {
			t.Errorf("%q has priority %d, want %d", spec, got, want)
		}
	}
	r.expect("PriorityMismatch", r.ask("odd", "priority: 7, priorityClassName: calm"))

	pods := []*v1.Pod{{}, {Spec: v1.PodSpec{PriorityClassName: "calm"}}}
	if r.SortByPrecedence(pods); pods[0].Spec.PriorityClassName != "calm" {
		t.Error("the pod of the higher class does not come first")
	}
}

func sized(resources string) string {
	return "containers: [{name: main, resources: {" + resources + "}}]"
}

func TestLimitRangeFillsInWhatIsMissing(t *testing.T) {
	r := newRig(t)
	declare(r, r.config.Store.LimitRanges, `metadata: {namespace: default, name: bounds},
  spec: {limits: [{type: Container, default: {cpu: 2, memory: 1Gi}, defaultRequest: {cpu: 1, memory: 1Gi}}]}`)
	web := r.ask("web", "initContainers: [{}], "+needs("cpu: 500m"))
	want := parse[v1.ResourceRequirements](t, "{requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: 2, memory: 1Gi}}")
	if got := web.spec.Containers[0].Resources; !equality.Semantic.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if requested := r.Requested(); requested.Cpu().String() != "1" {
		t.Errorf("the init container's default is not counted: %v", requested)
	}
	if declared := web.request.Pod.Spec.Containers[0].Resources; len(declared.Requests) != 1 || declared.Limits != nil {
		t.Errorf("the declared spec has become %v", declared)
	}
	if other := r.ask("shop/web", sized("")).spec.Containers[0].Resources; other.Limits != nil {
		t.Errorf("a pod of another namespace got %v", other)
	}
}

func TestLimitRangeBoundsAPod(t *testing.T) {
	for _, c := range []struct{ item, spec, want string }{
		{"type: Container, min: {cpu: 1}", needs("cpu: 1"), "running"},
		{"type: Container, min: {cpu: 1}", needs("cpu: 999m"), "the minimum cpu per container is 1, but container main has a request of 999m"},
		{"type: Container, max: {cpu: 1}", sized("limits: {cpu: 2}"), "has a limit of 2"},
		{"type: Container, default: {cpu: 1}", needs("cpu: 2"), "requests 2 of cpu, more than its limit of 1"},
		{"type: Container, maxLimitRequestRatio: {cpu: 1.1}", sized("requests: {cpu: 100m}, limits: {cpu: 110m}"), "running"},
		{"type: Container, maxLimitRequestRatio: {cpu: 1.1}", sized("requests: {cpu: 100m}, limits: {cpu: 111m}"), "at most 1100m times"},
		{"type: Pod, max: {cpu: 1}", sized(""), "the pod has no limit"},
		{"type: Pod, max: {cpu: 3}", "containers: [{resources: {limits: {cpu: 2}}}, {resources: {limits: {cpu: 2}}}]", "the pod has a limit of 4"},
		{"type: PersistentVolumeClaim, min: {storage: 1Gi}", sized(""), "running"},
	} {
		r := newRig(t)
		declare(r, r.config.Store.LimitRanges, "metadata: {namespace: default, name: bounds}, spec: {limits: [{"+c.item+"}]}")
		r.expect(c.want, r.ask("web", c.spec))
	}
}

func TestQuotaCountsThePodsInItsScope(t *testing.T) {
	const critical = "hard: {pods: 0}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}"
	for _, c := range []struct{ quota, spec, want string }{
		{"hard: {count/pods: 0}", "", "allows 0 of count/pods"},
		{"hard: {cpu: 1}", needs("cpu: 1"), "running"},
		{"hard: {requests.cpu: 1}", needs("cpu: 2"), "the pod needs 2"},
		{"hard: {limits.cpu: 1}", needs("cpu: 1"), "container main must state it"},
		{"hard: {requests.ephemeral-storage: 0, services: 0}", sized(""), "running"},
		{"hard: {requests.example.com/gpu: 0}", needs("example.com/gpu: 1"), reasonQuota},
		{"hard: {pods: 0}, scopes: [BestEffort]", "", reasonQuota},
		{"hard: {pods: 0}, scopes: [BestEffort]", needs("cpu: 1"), "running"},
		{"hard: {pods: 0}, scopes: [Terminating]", "", "running"},
		{"hard: {pods: 0}, scopes: [Terminating, NotBestEffort]", "activeDeadlineSeconds: 5, " + needs("cpu: 1"), reasonQuota},
		{critical, "", "running"},
		{critical, "priorityClassName: system-node-critical", reasonQuota},
	} {
		r := newRig(t)
		declare(r, r.config.Store.ResourceQuotas, "metadata: {namespace: default, name: cap}, spec: {"+c.quota+"}")
		r.expect(c.want, r.ask("web", c.spec))
		r.expect("running", r.ask("shop/web", ""))
	}
}

func TestQuotaShowsWhatIsUsedAndLetsTheNextPodIn(t *testing.T) {
	r := newRig(t)
	quotas := r.config.Store.ResourceQuotas
	expectUsed := func(want string) {
		t.Helper()
		if q, _ := quotas.Get("default", "cap"); q.Status.Used.Cpu().String() != want {
			t.Errorf("the status is %v, want %s used", q.Status, want)
		}
	}
	first := r.ask("first", needs("cpu: 3"))
	declare(r, quotas, "metadata: {namespace: default, name: cap}, spec: {hard: {cpu: 2}}")
	expectUsed("3")
	second := r.ask("second", ranked(9, "cpu: 2"))
	r.expect(reasonQuota, second)
	r.expect("running", first)
	r.Release(keyOf("first"))
	r.expect("running", second)
	expectUsed("2")

	storetest.Remove(t, r.config.Store, quotas.List("")[0])
	r.Release(keyOf("second"))
	if left := quotas.List(""); len(left) > 0 {
		t.Errorf("a status brought back %v", left)
	}
}
