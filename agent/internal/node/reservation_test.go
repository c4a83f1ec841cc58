package node

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func (r *rig) pod(name, spec string) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"app": name}},
		Spec:       parse[v1.PodSpec](r.t, "{"+spec+"}"),
	}
}

func (r *rig) reserve(old, successor, spec string) {
	r.Reserve("owner", Reservation{Stopping: []types.NamespacedName{keyOf(old)}, Successors: []*v1.Pod{r.pod(successor, spec)}})
}

const exclusiveVolume = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"

// singletons are specs of which the node of newSingletonRig can run one pod.
var singletons = map[string]string{
	"OutOfcpu":           needs("cpu: 3"),
	"NodePorts":          port("protocol: TCP"),
	"PodAntiAffinity":    podRule("podAntiAffinity", onHost+"labelSelector: {}"),
	"VolumeRestrictions": exclusiveVolume,
	"ExceededQuota":      needs("memory: 1Gi"),
}

func newSingletonRig(t *testing.T, reason string) *rig {
	r := newRig(t)
	declare(r, r.config.Store.Claims, "metadata: {name: data, namespace: default}, spec: {accessModes: [ReadWriteOncePod]}")
	if reason == reasonQuota {
		declare(r, r.config.Store.ResourceQuotas, "metadata: {name: cap, namespace: default}, spec: {hard: {memory: 1Gi}}")
	}
	return r
}

func TestReservedPlaceGoesToNoOtherPod(t *testing.T) {
	for reason, spec := range singletons {
		t.Run(reason, func(t *testing.T) {
			r := newSingletonRig(t, reason)
			r.ask("old", spec)
			older := r.ask("older", "priority: 5, preemptionPolicy: Never, "+spec)
			r.reserve("old", "new", spec)
			r.Release(keyOf("old"))
			r.expect(reason, older, r.ask("later", spec))
			r.expect("running", r.ask("new", spec))

			r.reserve("new", "never", spec)
			r.Release(keyOf("new"))
			r.expect(reason, older)
			r.Reserve("owner", Reservation{})
			r.expect("running", older)
		})
	}
}

func TestSuccessorsAreNoNewcomers(t *testing.T) {
	for reason, shut := range map[string]func(*rig){
		"NodeUnschedulable": func(r *rig) { r.setSpec("unschedulable: true") },
		"TaintToleration":   func(r *rig) { r.setSpec("taints: [{key: a, effect: NoSchedule}]") },
		"MemoryPressure":    func(r *rig) { r.SetPressure(v1.NodeMemoryPressure, true, "") },
		"DiskPressure":      func(r *rig) { r.SetPressure(v1.NodeDiskPressure, true, "") },
		"PIDPressure":       func(r *rig) { r.SetPressure(v1.NodePIDPressure, true, "") },
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			shut(r)
			early := r.ask("early", "") // as a pod does that the agent finds waiting at its start
			r.expect(reason, early)
			r.Reserve("owner", Reservation{
				Successors: []*v1.Pod{r.pod("early", ""), r.pod("late", ""), r.pod("evicted", "")}, Surge: []*v1.Pod{r.pod("surge", "")},
			})
			r.expect("running", early, r.ask("late", ""), r.ask("surge", ""))
			r.expect(reason, r.ask("other", ""), r.ask("evicted", "", returning), r.ask("late", ""))
		})
	}
}

func TestSurgeQueuesForItsRoom(t *testing.T) {
	r := newRig(t)
	r.ask("big", needs("cpu: 3"))
	older := r.ask("older", needs("cpu: 3"))
	r.Reserve("owner", Reservation{Surge: []*v1.Pod{r.pod("surge", needs("cpu: 3"))}})
	surge := r.ask("surge", needs("cpu: 3"))
	r.Release(keyOf("big"))
	r.expect("running", older)
	r.expect("OutOfcpu", surge)
}

func TestSuccessorThatCannotFitHoldsNoRoom(t *testing.T) {
	r := newRig(t)
	r.reserve("old", "new", needs("cpu: 5"))
	r.expect("running", r.ask("other", needs("cpu: 4")))
}

func (r *rig) proposeLastResort(old, surge, spec string) *string {
	return r.proposeReplacement(Replacement{Old: []types.NamespacedName{keyOf(old)}, New: []*v1.Pod{r.pod(surge, spec)}, Surge: []types.NamespacedName{keyOf(surge)}})
}

func TestSurgeThatCanNeverBePlacedGetsItsPredecessorsPlace(t *testing.T) {
	for reason, spec := range singletons {
		t.Run(reason, func(t *testing.T) {
			r := newSingletonRig(t, reason)
			r.ask("old", spec)
			older, surge := r.ask("older", spec), r.ask("surge", spec)
			r.expectAnswer("granted", r.proposeLastResort("old", "surge", spec))
			r.reserve("old", "surge", spec)
			r.expect(reason, surge)
			r.Release(keyOf("old"))
			r.expect("running", surge)
			r.expect(reason, older)
		})
	}
}

func TestLastResortIsRefusedWhereItIsNeedlessOrUseless(t *testing.T) {
	ofJob := func(r *Request) {
		r.Pod.OwnerReferences = []metav1.OwnerReference{{Kind: "Job", Controller: new(true)}}
	}
	for spec, want := range map[string]string{
		needs("cpu: 1"): "There will be room",
		needs("cpu: 2"): "There will be room",
		needs("cpu: 3"): "granted",
		needs("cpu: 4"): "requests 4, other pods have 1",
		"nodeName: elsewhere, " + needs("cpu: 3"): "for node elsewhere",
	} {
		r := newRig(t)
		r.ask("old", needs("cpu: 2"))
		r.ask("batch", needs("cpu: 1"), ofJob)
		r.ask("surge", spec)
		r.expectAnswer(want, r.proposeLastResort("old", "surge", spec))
	}
}

func TestEditThatDropsANeededTolerationIsPostponed(t *testing.T) {
	r := newRig(t)
	r.setSpec("taints: [{key: a, effect: NoExecute}]")
	r.ask("web", "tolerations: [{operator: Exists}]")
	answer := r.propose("web", "")
	r.expectAnswer("does not tolerate", answer)
	r.setSpec("")
	r.expectAnswer("granted", answer)
}
