package eviction

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/node"
)

func pod(name string, class v1.PodQOSClass, usage int64) candidate {
	return candidate{pod: &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}, class: class, usage: usage}
}

func bestEffort(name string, usage int64) candidate { return pod(name, v1.PodQOSBestEffort, usage) }
func burstable(name string, usage int64) candidate  { return pod(name, v1.PodQOSBurstable, usage) }
func guaranteed(name string, usage int64) candidate { return pod(name, v1.PodQOSGuaranteed, usage) }

func (c candidate) requesting(request int64) candidate { c.request = request; return c }
func (c candidate) at(priority int32) candidate        { c.priority = priority; return c }
func (c candidate) being(s stage) candidate            { c.stage = s; return c }

func names(candidates []candidate) string {
	var all []string
	for _, c := range candidates {
		all = append(all, c.pod.Name)
	}
	return strings.Join(all, " ")
}

func TestEachResourceHasItsOrder(t *testing.T) {
	pods := []candidate{
		guaranteed("guaranteed", 900).requesting(1000).at(-1),
		burstable("within", 500).requesting(600),
		burstable("important", 800).requesting(10).at(5),
		burstable("over", 120).requesting(100),
		burstable("far-over", 110).requesting(10),
		bestEffort("best-effort", 1).at(9),
		bestEffort("critical", 999).at(node.CriticalPriority),
		bestEffort("killed", 999).being(killed),
	}
	for want, r := range map[string]rule{
		"best-effort far-over over important within guaranteed": memoryRule,
		"far-over over important best-effort guaranteed within": diskRule,
		"guaranteed far-over over within important best-effort": pidRule,
	} {
		if got := names(r.rank(pods)); got != want {
			t.Errorf("%s: got %q, want %q", r.resource, got, want)
		}
	}
}

func TestAsManyGoAsTheShortfallNeeds(t *testing.T) {
	const hard, soft = true, false
	for _, c := range []struct {
		name string
		rule rule
		hard bool
		pods []candidate
		want string
	}{
		{"one is enough", memoryRule, hard, []candidate{bestEffort("a", 100), bestEffort("b", 99)}, "a"},
		{"classes in turn", memoryRule, hard, []candidate{guaranteed("c", 500), burstable("b", 500), bestEffort("a", 1)}, "a b"},
		{"memory takes what there is", memoryRule, hard, []candidate{bestEffort("a", 1), bestEffort("empty", 0)}, "a"},
		{"the killed count", memoryRule, hard, []candidate{bestEffort("a", 100).being(killed), bestEffort("b", 50)}, ""},
		{"the stuck do not", memoryRule, hard, []candidate{bestEffort("a", 100).being(stuck), bestEffort("b", 50)}, "b"},
		{"soft waits for a pod that stops", memoryRule, soft, []candidate{burstable("a", 100).being(stopping), bestEffort("b", 500)}, ""},
		{"hard hurries it", memoryRule, hard, []candidate{bestEffort("a", 100).being(stopping), bestEffort("b", 500)}, "a"},
		{"but not out of class", memoryRule, hard, []candidate{guaranteed("a", 100).being(stopping), bestEffort("b", 500)}, "b"},
		{"disk that pods cannot free", diskRule, hard, []candidate{bestEffort("a", 60), bestEffort("b", 39)}, ""},
		{"disk that takes two", diskRule, hard, []candidate{bestEffort("a", 60), bestEffort("b", 40)}, "a b"},
		{"disk spares the idle", diskRule, hard, []candidate{bestEffort("idle", 1), guaranteed("filler", 500).at(1)}, "filler"},
		{"PIDs held by an exempt pod", pidRule, hard, []candidate{bestEffort("a", 5), bestEffort("b", 500).at(node.CriticalPriority)}, ""},
	} {
		if victims, _ := c.rule.choose(c.pods, 100, c.hard); names(victims) != c.want {
			t.Errorf("%s: got %q, want %q", c.name, names(victims), c.want)
		}
	}
}

func TestMinimumReclaimThatIsOutOfReachDoesNotSaveTheFiller(t *testing.T) {
	a := &alarm{threshold: threshold{signal: nodeSpace, level: amount{quantity: 100}, reclaim: amount{quantity: 500}, hard: true}, reading: reading{50, 1000}}
	a.baseline.used = 870 // before the filler wrote
	if victims, _ := diskRule.decide(a, []candidate{bestEffort("filler", 80), bestEffort("idle", 1)}); names(victims) != "filler" {
		t.Errorf("got %q", names(victims))
	}
}

func TestStallTakesOnePodAtATime(t *testing.T) {
	a := &alarm{threshold: threshold{signal: memoryStall, level: amount{percent: 80}, hard: true}, reading: reading{0, 1e9}}
	if victims, _ := memoryRule.decide(a, []candidate{bestEffort("a", 2), bestEffort("b", 1)}); names(victims) != "a" {
		t.Errorf("got %q", names(victims))
	}
}

func TestVictimsAreEnoughAndNoMore(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		r, hard, shortfall := []rule{memoryRule, diskRule, pidRule}[seed%3], random.IntN(2) == 0, 1+random.Int64N(300)
		pods := make([]candidate, random.IntN(10))
		for i := range pods {
			pods[i] = pod(fmt.Sprint(i), classOrder[random.IntN(3)], 10*random.Int64N(12)).requesting(50 * random.Int64N(3)).
				at([]int32{0, 0, 0, 7, node.CriticalPriority}[random.IntN(5)]).being(stage(max(random.IntN(10)-6, 0)))
		}
		victims, _ := r.choose(pods, shortfall, hard)
		if fault := faultIn(r, pods, victims, shortfall, hard); fault != "" {
			t.Fatalf("seed %d: %s: %q of %+v for %d", seed, fault, names(victims), pods, shortfall)
		}
		random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
		if again, _ := r.choose(pods, shortfall, hard); !slices.Equal(again, victims) {
			t.Fatalf("seed %d: the order of the input changed %q to %q", seed, names(victims), names(again))
		}
	}
}

func faultIn(r rule, pods, victims []candidate, shortfall int64, hard bool) string {
	var freed, spared int64
	for _, c := range pods {
		leaving, free := c.stage == killed || c.stage == stopping && !hard, c.exempt() || c.stage == stuck || c.usage == 0
		switch taken := slices.Contains(victims, c); {
		case taken && (leaving || free):
			return "a victim that cannot help"
		case taken || leaving:
			freed += c.usage
		case free:
		case !r.causesOnly && slices.ContainsFunc(victims, func(victim candidate) bool { return byClass(c, victim) < 0 }):
			return "a lower class is spared"
		default:
			spared += c.usage
		}
	}
	switch {
	case freed < shortfall && r.causesOnly && len(victims) > 0:
		return "evictions that end nothing"
	case freed < shortfall && (freed+spared >= shortfall || !r.causesOnly && spared > 0):
		return "too few"
	}
	for i, victim := range victims {
		if (r.causesOnly || i == len(victims)-1) && freed-victim.usage >= shortfall {
			return "too many"
		}
	}
	return ""
}
