package eviction

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// A disk or the PID space is shared with claims, host paths and the host's own processes. When those cross a threshold
// the shortfall is tiny, and any pod's end would cover it, until the next one. So a pod goes only if it is a real part of
// the cause, which takes a record of who had what before the shortage.

// largestStep is more than a container's logs take by default, and little beside a default threshold.
const largestStep = 128 << 20

// A baseline is the use of one signal at some time. The zero value is a time when nothing was used.
type baseline struct {
	used  int64
	byPod map[types.UID]int64
}

func (r reading) used() int64 { return r.capacity - r.available }

// step is the least change that counts.
func (a *alarm) step() int64 { return max(min(a.level.of(a.capacity)/4, largestStep), 1) }

// distant says that no pod could cross the threshold from here without becoming large.
func (a *alarm) distant() bool { return -a.deficit() >= a.level.of(a.capacity) }

func (a *alarm) near() bool { return a.capacity > 0 && !a.met() && !a.distant() }

// needsBaseline is true ever more often as the threshold comes closer, and never while nothing moves.
func (a *alarm) needsBaseline() bool {
	return a.near() && distance(a.used(), a.baseline.used) >= max(a.step(), -a.deficit()/2)
}

func distance(a, b int64) int64 { return max(a-b, b-a) }

func (a *alarm) setBaseline(usageByPod map[types.UID]podUsage) {
	a.baseline = baseline{a.used(), make(map[types.UID]int64, len(usageByPod))}
	for uid, held := range usageByPod {
		a.baseline.byPod[uid] = held[a.signal]
	}
}

// growth is what a pod has taken since the baseline, and has no right to.
func (a *alarm) growth(c candidate) int64 {
	if c.exempt() {
		return 0
	}
	return max(c.usage-max(a.baseline.byPod[c.pod.UID], c.request), 0)
}

// taken splits the change since the baseline into the pods' growth and all the rest.
func (a *alarm) taken(candidates []candidate) (byPods, byOthers int64) {
	for _, c := range candidates {
		byPods += a.growth(c)
	}
	return byPods, a.used() - a.baseline.used - byPods
}

// movedByOthers says that the baseline of a shortage is due again, or what others took would excuse a pod that grows later.
func (a *alarm) movedByOthers(candidates []candidate) bool {
	_, byOthers := a.taken(candidates)
	return distance(byOthers, 0) >= a.step()
}

// large says that a pod has, above its request, all that the threshold keeps free, or a quarter of all that is in use.
func (a *alarm) large(c candidate) bool {
	return c.usage > c.request && c.usage-c.request >= min(a.level.of(a.capacity), a.used()/4)
}

// majorUser says that a pod is a real part of what is in use, whenever it took that.
func (a *alarm) majorUser(c candidate) bool { return a.large(c) && c.usage-c.request >= a.used()/10 }

// chooseAmongCauses looks first at the pods that are growing, and then at the major users too. Those wait until the
// shortage is a step deep, by when a small pod that is running away has shown itself.
func (r rule) chooseAmongCauses(a *alarm, candidates []candidate) (victims []candidate, enough bool) {
	byPods, byOthers := a.taken(candidates)
	growing := func(c candidate) bool {
		growth := a.growth(c)
		return byPods >= byOthers && growth >= a.step() || a.large(c) && growth > 0 && 2*growth >= byPods+byOthers
	}
	growingOrMajor := func(c candidate) bool { return growing(c) || a.majorUser(c) && a.shortfall() >= a.step() }
	among := func(isCause func(candidate) bool) []candidate {
		return slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !isCause(c) && !c.leaving(a.hard) })
	}
	// The minimum reclaim may be out of reach where the threshold is not.
	for _, goal := range []int64{a.shortfall(), a.deficit()} {
		for _, isCause := range []func(candidate) bool{growing, growingOrMajor} {
			if victims, enough = r.choose(among(isCause), goal, a.hard); enough && goal > 0 {
				return victims, true
			}
		}
	}
	// No eviction ends a shortage that others have made, but one can keep a pod from taking the last of what is left.
	runaways := among(func(c candidate) bool { return growing(c) && a.growth(c) >= a.available })
	return slices.DeleteFunc(r.rank(runaways), func(c candidate) bool { return c.leaving(a.hard) }), false
}
