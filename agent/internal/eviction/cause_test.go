package eviction

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/node"
)

const mebi, gibi = 1 << 20, 1 << 30

// A modelDisk of 300Gi is watched as a monitor would, under the default threshold of 2Gi.
type modelDisk struct {
	alarm
	free    int64
	pods    []candidate
	evicted []candidate
}

func newModelDisk(free int64, pods ...candidate) *modelDisk {
	d := &modelDisk{free: free, pods: pods}
	d.threshold = threshold{signal: nodeSpace, level: amount{percent: 10, ceiling: 2 * gibi}, hard: true}
	d.look()
	return d
}

// write has a pod, or with another name a claim, take bytes in so many parts, with a look after each.
func (d *modelDisk) write(name string, bytes, parts int64) *modelDisk {
	for range parts {
		if slices.ContainsFunc(d.evicted, func(c candidate) bool { return c.pod.Name == name }) {
			break
		}
		if i := slices.IndexFunc(d.pods, func(c candidate) bool { return c.pod.Name == name }); i >= 0 {
			d.pods[i].usage += bytes / parts
		}
		d.free -= bytes / parts
		d.look()
	}
	return d
}

func (d *modelDisk) look() {
	d.observe(sample{nodeSpace: {d.free, 300 * gibi}}, time.Now())
	usageByPod := map[types.UID]podUsage{}
	for _, c := range d.pods {
		usageByPod[c.pod.UID] = podUsage{nodeSpace: c.usage}
	}
	var victims []candidate
	if d.met() {
		victims, _ = diskRule.decide(&d.alarm, d.pods)
	}
	if d.needsBaseline() || d.met() && len(victims) == 0 && d.movedByOthers(d.pods) {
		d.setBaseline(usageByPod)
	}
	for _, victim := range victims {
		d.pods, d.evicted = slices.DeleteFunc(d.pods, func(c candidate) bool { return c == victim }), append(d.evicted, victim)
		d.free += victim.usage
	}
}

func TestOnlyARealPartOfTheCauseGoes(t *testing.T) {
	disk := func(free int64, more ...candidate) *modelDisk {
		return newModelDisk(free, append(more, bestEffort("logs", 5*mebi), guaranteed("cache", 800*mebi), bestEffort("filler", 0))...)
	}
	for name, c := range map[string]struct {
		disk *modelDisk
		want string
	}{
		"a claim creeps to the brim":      {disk(10*gibi).write("claim", 10*gibi, 5000), ""},
		"a claim leaps":                   {disk(50*gibi).write("claim", 48*gibi+mebi, 1), ""},
		"short from the start":            {disk(2*gibi - mebi), ""},
		"logs tip it over":                {disk(2*gibi+mebi).write("logs", 45*mebi, 45), ""},
		"a claim follows a pod's writes":  {disk(3*gibi).write("cache", 700*mebi, 1).write("claim", gibi, 500), ""},
		"a pod grows beside a claim":      {disk(2*gibi+mebi).write("cache", 100*mebi, 1).write("claim", 500*mebi, 1).write("cache", 100*mebi, 1), ""},
		"within its request":              {disk(5*gibi, burstable("db", 20*gibi).requesting(30*gibi)).write("db", 4*gibi, 100), ""},
		"a critical pod fills it":         {disk(5*gibi, bestEffort("critical", 0).at(node.CriticalPriority)).write("critical", 4*gibi, 100), ""},
		"a pod fills it slowly":           {disk(50*gibi).write("filler", 48*gibi+10*mebi, 5000), "filler"},
		"a pod fills it at once":          {disk(50*gibi).write("filler", 49*gibi, 1), "filler"},
		"a pod takes the little there is": {disk(3*gibi).write("filler", 1200*mebi, 1), "filler"},
		"a small pod runs away":           {disk(2*gibi+mebi).write("filler", 200*mebi, 200), "filler"},
		"beside a large one at rest":      {disk(2*gibi+mebi, bestEffort("large", 40*gibi).at(-1)).write("filler", gibi, 1000), "filler"},
		"a large one, once it matters":    {disk(2*gibi+mebi, bestEffort("large", 40*gibi)).write("claim", 200*mebi, 200), "large"},
		"but not for a small share":       {disk(2*gibi+mebi, guaranteed("large", 9*gibi)).write("claim", 2*gibi, 200), ""},
		"a pod takes what a claim left":   {disk(3*gibi).write("claim", 2500*mebi, 100).write("filler", 500*mebi, 100), "filler"},
		"but may write a little there":    {disk(3*gibi).write("claim", 1500*mebi, 100).write("filler", 200*mebi, 100), ""},
	} {
		if got := names(c.disk.evicted); got != c.want {
			t.Errorf("%s: evicted %q, want %q", name, got, c.want)
		}
	}
}

func TestPodsAtRestOutliveAnyClaimAndARunawayNeverReachesTheBrim(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pods := []candidate{bestEffort("filler", 0).at(random.Int32N(3))}
		for i := range random.IntN(8) {
			pods = append(pods, pod(fmt.Sprint(i), v1.PodQOSBestEffort, random.Int64N(2*gibi)))
		}
		d := newModelDisk(gibi+random.Int64N(5*gibi), pods...)
		for range 10 {
			d.write("claim", min(random.Int64N(2*gibi)-gibi/2, d.free-gibi/2), 1+random.Int64N(20))
		}
		if len(d.evicted) > 0 {
			t.Fatalf("seed %d: a claim cost %q", seed, names(d.evicted))
		}
		if d.write("filler", d.free-50*mebi, 400); names(d.evicted) != "filler" {
			t.Fatalf("seed %d: evicted %q, with %d left", seed, names(d.evicted), d.free)
		}
	}
}

func TestHostProcessesThatUseUpThePIDsCostNoPod(t *testing.T) {
	a := &alarm{threshold: threshold{signal: hostPIDs, level: amount{quantity: 1000}, hard: true}, reading: reading{995, 32768}}
	if victims, _ := pidRule.decide(a, []candidate{bestEffort("a", 40), bestEffort("b", 8)}); len(victims) > 0 {
		t.Errorf("evicted %q", names(victims))
	}
}
