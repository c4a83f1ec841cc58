package node

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func (r *rig) withRequests(l *testPod, requests string) *v1.Pod {
	return &v1.Pod{ObjectMeta: l.request.Pod.ObjectMeta, Spec: parse[v1.PodSpec](r.t, "{"+needs(requests)+"}")}
}

// resize returns a check of the last answer so far.
func (r *rig) resize(l *testPod, requests string) (expect func(want string)) {
	last := "unanswered"
	r.Resize(r.withRequests(l, requests), func(answer ResizeAnswer) {
		if last = fmt.Sprintf("%+v", answer); answer == (ResizeAnswer{}) {
			last = "granted"
		}
	})
	return func(want string) {
		r.t.Helper()
		if !strings.Contains(last, want) {
			r.t.Errorf("the resize of %s to %s: got %q, want %q", l.request.Pod.Name, requests, last, want)
		}
	}
}

func TestResizesTakeRoomAsItComesFree(t *testing.T) {
	r := newRig(t)
	low, high, other := r.ask("low", needs("cpu: 1")), r.ask("high", "priority: 5, "+needs("cpu: 1")), r.ask("other", needs("cpu: 2"))
	r.resize(low, "cpu: 5")("Infeasible")
	expectLow, expectHigh := r.resize(low, "cpu: 2"), r.resize(high, "cpu: 2")
	waiting := r.ask("waiting", needs("cpu: 1"))
	expectHigh("Deferred Message:Node didn't have enough resource: cpu, requested: 2000, used: 3000, capacity: 4000 RoomIsComing:false")
	r.expect("running", low, other)

	r.resize(other, "cpu: 1")("granted")
	expectHigh("Deferred")
	r.CompleteResize(r.withRequests(other, "cpu: 1"))
	expectHigh("granted")
	expectLow("Deferred")
	r.Withdraw(keyOf("high"))
	r.resize(other, "cpu: 1")("granted")
	expectLow("RoomIsComing:true")
	r.Release(keyOf("high"))
	expectLow("granted")
	r.expect("running", waiting)
	if requested := r.Requested(); requested.Cpu().Value() != 4 || len(r.resizes) > 0 {
		t.Errorf("the node counts %v, with %d resizes open", requested, len(r.resizes))
	}
	cpus := map[string]int64{}
	for _, pod := range r.AdmittedPods() { // which is what eviction ranks
		requests := requestsOf(pod)
		cpus[pod.Name] = requests.Cpu().Value()
	}
	if cpus["low"] != 2 {
		t.Errorf("the admitted pods have the CPUs %v", cpus)
	}
}

func TestPodShrinksOnAnOvercommittedNodeAndWhileItWaits(t *testing.T) {
	r := newRig(t)
	big := r.ask("big", needs("cpu: 9, memory: 1Gi"), recovered)
	r.resize(big, "cpu: 8, memory: 2Gi")("granted")
	r.resize(big, "cpu: 3, memory: 2Gi")("granted")
	r.CompleteResize(r.withRequests(big, "cpu: 3, memory: 2Gi"))
	waiting := r.ask("waiting", needs("cpu: 2"))
	r.expect("OutOfcpu", waiting)
	r.Request(Request{Pod: r.withRequests(waiting, "cpu: 1"), Handler: waiting})
	r.expect("running", waiting)
}

func TestResizeIsHeldToQuotasAndLimitRanges(t *testing.T) {
	r := newRig(t)
	pod, guest := r.ask("pod", needs("cpu: 1")), r.ask("guest", needs("cpu: 1"), bound)
	declare(r, r.config.Store.ResourceQuotas, "metadata: {name: q, namespace: default}, spec: {hard: {requests.cpu: 2}}")
	declare(r, r.config.Store.LimitRanges, "metadata: {name: l, namespace: default}, spec: {limits: [{type: Container, min: {cpu: 500m}}]}")
	for requests, want := range map[string]string{"cpu: 2": "<nil>", "cpu: 2100m": "ResourceQuota q allows 2", "cpu: 100m": "LimitRange l"} {
		if err := r.CheckWrite(pod.request.Pod, r.withRequests(pod, requests)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("a request for %s: got %v, want %s", requests, err, want)
		}
	}
	r.resize(guest, "cpu: 100m")("granted")
	r.resize(pod, "cpu: 100m")("Infeasible")
	expect := r.resize(pod, "cpu: 3")
	expect("Deferred Message:ResourceQuota q")
	declare(r, r.config.Store.ResourceQuotas, "metadata: {name: q, namespace: default}, spec: {hard: {requests.cpu: 3}}")
	expect("granted")
	if q, _ := r.config.Store.ResourceQuotas.Get("default", "q"); !q.Status.Used["requests.cpu"].Equal(count(3)) {
		t.Errorf("the quota has %v in use", q.Status.Used)
	}
}

func TestShrinkFreesNothingUntilItIsComplete(t *testing.T) {
	for _, reason := range []string{"OutOfcpu", reasonQuota} {
		r := newRig(t)
		if reason == reasonQuota {
			declare(r, r.config.Store.ResourceQuotas, "metadata: {name: q, namespace: default}, spec: {hard: {requests.cpu: 3}}")
		}
		pod := r.ask("pod", needs("cpu: 3"))
		r.resize(pod, "cpu: 2")("granted")
		r.resize(pod, "cpu: 1")("granted")
		waiting := r.ask("waiting", needs("cpu: 2"))
		r.CompleteResize(r.withRequests(pod, "cpu: 2"))
		r.expect(reason, waiting)
		r.resize(pod, "cpu: 3")("granted")
		r.resize(pod, "cpu: 1")("granted")
		r.CompleteResize(r.withRequests(pod, "cpu: 1"))
		r.expect("running", waiting)
	}
}

func TestResizeLeavesASuccessorItsPlace(t *testing.T) {
	for wanted, byQuota := range map[string]bool{"cpu: 3": false, "cpu: 2": true} {
		r := newRig(t)
		pod, _ := r.ask("pod", "priority: 1, "+needs("cpu: 1")), r.ask("old", needs("cpu: 2"))
		if byQuota {
			declare(r, r.config.Store.ResourceQuotas, "metadata: {name: q, namespace: default}, spec: {hard: {requests.cpu: 3}}")
		}
		expect := r.resize(pod, wanted)
		r.reserve("old", "new", needs("cpu: 2"))
		r.Release(keyOf("old"))
		r.reserve("old", "new", needs("cpu: 2"))
		expect("Deferred")
		r.expect("running", r.ask("new", needs("cpu: 2")))
	}
}

func TestResizeIsAheadOfWaitingPodsUpToItsPriority(t *testing.T) {
	for priority, want := range map[int]string{0: "granted", 1: "Deferred"} {
		r := newRig(t)
		pod, _ := r.ask("pod", needs("cpu: 1")), r.ask("leaving", needs("cpu: 3"))
		r.Withdraw(keyOf("leaving"))
		expect := r.resize(pod, "cpu: 3")
		r.ask("waiting", fmt.Sprintf("priority: %d, %s", priority, needs("cpu: 2")))
		r.Release(keyOf("leaving"))
		expect(want)
	}
}

func TestResizeOfPinnedCPUsIsInfeasible(t *testing.T) {
	const infeasible = v1.PodReasonInfeasible
	for change, want := range map[[2]string]string{
		{"1", "2"}: infeasible, {"2", "1"}: infeasible, {"1", "500m"}: infeasible, {"500m", "1"}: infeasible, {"500m", "1500m"}: "", {"2", "2000m"}: "",
	} {
		r := newPinningRig(t)
		resized := &v1.Pod{ObjectMeta: r.ask("web", guaranteed(change[0])).request.Pod.ObjectMeta, Spec: r.pod("web", guaranteed(change[1])).Spec}
		got := ResizeAnswer{Reason: "unanswered"}
		r.Resize(resized, func(answer ResizeAnswer) { got = answer })
		if got.Reason != want || want == infeasible && !strings.Contains(got.Message, "pinned") {
			t.Errorf("from %s to %s: %+v", change[0], change[1], got)
		}
	}
}
