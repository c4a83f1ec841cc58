package node

import (
	"fmt"
	"maps"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func ranked(priority int, requests string) string {
	return fmt.Sprintf("priority: %d, %s", priority, needs(requests))
}

func TestPreemptionChoosesItsVictims(t *testing.T) {
	for name, c := range map[string]struct {
		residents   []string // named a, b, c and so on, the oldest first
		spec, wants string
	}{
		"one large, not two small": {[]string{ranked(0, "cpu: 1"), ranked(0, "cpu: 1"), ranked(5, "cpu: 2")}, ranked(9, "cpu: 2"), "c"},
		"the lowest that suffices": {[]string{ranked(0, "cpu: 1"), ranked(5, "cpu: 3")}, ranked(9, "cpu: 1"), "a"},
		"the youngest of equals":   {[]string{ranked(0, "cpu: 2"), ranked(0, "cpu: 2")}, ranked(9, "cpu: 1"), "b"},
		"no equal":                 {[]string{ranked(9, "cpu: 4")}, ranked(9, "cpu: 1"), ""},
		"none in vain":             {[]string{ranked(0, "cpu: 1"), ranked(9, "cpu: 3")}, ranked(9, "cpu: 2"), ""},
		"none for another node":    {[]string{ranked(0, "cpu: 4")}, "nodeName: core, " + ranked(9, "cpu: 2"), ""},
		"none by policy":           {[]string{ranked(0, "cpu: 4")}, "preemptionPolicy: Never, " + ranked(9, "cpu: 2"), ""},
		"the port's owner":         {[]string{port(""), ""}, "priority: 9, " + port(""), "a"},
		"a foe":                    {[]string{"", podRule("podAntiAffinity", findsDB)}, "priority: 9", "b"},
		"not its company": {
			[]string{ranked(5, "cpu: 2"), ranked(0, "cpu: 2")},
			podRule("podAffinity", onHost+"labelSelector: {matchLabels: {app: b}}") + ", " + ranked(9, "cpu: 2"), "a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var residents []*testPod
			for i, spec := range c.residents {
				residents = append(residents, r.ask(string(rune('a'+i)), spec))
			}
			r.expect("running", residents...)
			db, victims := r.ask("db", c.spec), ""
			for _, l := range residents {
				if l.state() == "Preempted" {
					victims += l.request.Pod.Name
					r.Release(keyOf(l.request.Pod.Name))
				}
			}
			if victims != c.wants || (db.state() == "running") != (victims != "") {
				t.Errorf("the victims are %q, want %q; the preemptor is %s", victims, c.wants, db.state())
			}
		})
	}
}

func TestRoomIsHeldForThePreemptor(t *testing.T) {
	r := newRig(t)
	r.ask("a", needs("cpu: 2"))
	r.ask("b", needs("cpu: 2"))
	urgent := r.ask("urgent", ranked(9, "cpu: 4"))
	r.expect("held for this one", urgent)
	r.Release(keyOf("a"))
	rivals := []*testPod{r.ask("a", needs("cpu: 2"), returning), r.ask("equal", ranked(9, "cpu: 1"))}
	r.expect("running", r.ask("harmless", needs("memory: 1Gi")))
	r.Release(keyOf("b"))
	r.expect("running", urgent)
	r.expect("OutOfcpu", rivals...)
}

func TestNothingIsPreemptedForRoomThatIsComingFree(t *testing.T) {
	r := newRig(t)
	r.ask("removed", ranked(5, "cpu: 1"))
	r.ask("evicted", ranked(5, "cpu: 1"), recovered, func(r *Request) { r.Leaving = true })
	low := r.ask("low", needs("cpu: 2"))
	r.Withdraw(keyOf("removed"))
	urgent := r.ask("urgent", ranked(9, "cpu: 2"))
	r.Release(keyOf("removed"))
	r.Release(keyOf("evicted"))
	r.expect("running", low, urgent)
}

func TestVictimsAreAsFewAsBruteForceFinds(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 0))
		draw := func(most int64) vector { return vector{random.Int64N(most), random.Int64N(most), random.Int64N(most)} }
		need, offers := draw(30), make([]vector, random.IntN(10))
		for i := range offers {
			offers[i] = draw(12)
		}
		covers := func(set uint) bool {
			rest := need
			for i, offer := range offers {
				if set&(1<<i) != 0 {
					rest = rest.less(offer)
				}
			}
			return rest.met()
		}
		// In numerical order, the first of the smallest sets is the one whose latest offer is earliest.
		var want, got uint
		possible := false
		for set := range uint(1) << len(offers) {
			if covers(set) && (!possible || bits.OnesCount(set) < bits.OnesCount(want)) {
				want, possible = set, true
			}
		}
		chosen, enough := fewestSufficient(need, offers)
		for _, i := range chosen {
			got |= 1 << i
		}
		if enough != possible || got != want {
			t.Fatalf("seed %d: %v from %v: got %b, %v; want %b, %v", seed, need, offers, got, enough, want, possible)
		}
	}
}

func TestNoVictimOfAHardCaseCanBeSpared(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	need, offers := vector{20_000, 20_000, 20_000}, make([]vector, 500)
	for i := range offers {
		offers[i] = vector{random.Int64N(1000), random.Int64N(1000), random.Int64N(1000)}
	}
	chosen, _ := fewestSufficient(need, offers)
	for spare := -1; spare < len(chosen); spare++ {
		rest := need
		for at, i := range chosen {
			if at != spare {
				rest = rest.less(offers[i])
			}
		}
		if rest.met() != (spare < 0) {
			t.Fatalf("without number %d of %v, %v is lacking", spare, chosen, rest)
		}
	}
}

// world plays the workers: an evicted pod leaves some time later, and its successor asks again.
type world struct {
	*rig
	pods  map[string]*testPod
	specs map[string]string
}

func (w *world) step(random *rand.Rand) {
	name := fmt.Sprint("pod", random.IntN(12))
	switch l := w.pods[name]; {
	case l != nil && l.eviction != nil:
		w.succeed(name)
	case l != nil && random.IntN(2) == 0:
		delete(w.pods, name)
		w.Release(keyOf(name))
	default:
		w.specs[name] = fmt.Sprintf("priority: %d, containers: [{ports: [{hostPort: %d}], resources: {requests: {cpu: %dm, memory: %dMi}}}]",
			random.IntN(4), max(0, random.IntN(8)-5), random.IntN(2000), random.IntN(2000))
		w.pods[name] = w.ask(name, w.specs[name])
	}
}

func (w *world) succeed(name string) {
	w.Release(keyOf(name))
	w.pods[name] = w.ask(name, w.specs[name], returning)
}

// fits judges the running pods of at least some priority, and one more if given, by nothing but what they were told.
func (w *world) fits(least int32, extra *testPod) bool {
	var cpu, memory int64
	var owners [3]int
	for _, l := range w.pods {
		if spec := l.request.Pod.Spec; l == extra || l.spec != nil && *spec.Priority >= least {
			c := spec.Containers[0]
			cpu, memory = cpu+c.Resources.Requests.Cpu().MilliValue(), memory+c.Resources.Requests.Memory().Value()
			owners[c.Ports[0].HostPort]++
		}
	}
	return cpu <= 4000 && memory <= 4<<30 && owners[1] <= 1 && owners[2] <= 1
}

func (w *world) settle() (settled bool) {
	for range 100 {
		names := slices.Sorted(maps.Keys(w.pods))
		i := slices.IndexFunc(names, func(name string) bool { return w.pods[name].eviction != nil })
		if i < 0 {
			return true
		}
		w.succeed(names[i])
	}
	return false
}

func TestNodeIsNeverOvercommittedAndSettlesWithNobodyWaitingNeedlessly(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := &world{newRig(t), map[string]*testPod{}, map[string]string{}}
		for step := range 80 {
			if w.step(random); !w.fits(0, nil) {
				t.Fatalf("seed %d: overcommitted at step %d", seed, step)
			}
		}
		if !w.settle() {
			t.Fatalf("seed %d: preemption does not end", seed)
		}
		for name, l := range w.pods {
			if l.spec == nil && w.fits(*l.request.Pod.Spec.Priority, l) {
				t.Fatalf("seed %d: %s could run, but is %s", seed, name, l.state())
			}
		}
		for name := range w.pods {
			w.Release(keyOf(name))
		}
		for _, left := range []v1.ResourceList{w.Requested(), w.projected.requested} {
			for name, amount := range left {
				if !amount.IsZero() {
					t.Fatalf("seed %d: an empty node counts %s of %s", seed, &amount, name)
				}
			}
		}
	}
}
