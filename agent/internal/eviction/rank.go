package eviction

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/node"
)

// A stage is how far a pod is on its way out.
type stage int

const (
	staying  stage = iota
	stopping       // within a grace period
	killed         // what it holds is about to be free
	stuck          // killed so long ago that it can no longer be counted on
)

// A candidate is a pod as seen by one signal.
type candidate struct {
	pod      *v1.Pod
	class    v1.PodQOSClass
	priority int32
	stage    stage
	usage    int64 // what its end would free
	request  int64
}

func (c candidate) exempt() bool { return c.priority >= node.CriticalPriority }

// leaving says that what the pod holds can be counted as free. A hard threshold cannot wait for a pod that is stopping.
func (c candidate) leaving(hard bool) bool { return c.stage == killed || c.stage == stopping && !hard }

// A criterion is negative if a goes before b.
type criterion func(a, b candidate) int

var classOrder = []v1.PodQOSClass{v1.PodQOSBestEffort, v1.PodQOSBurstable, v1.PodQOSGuaranteed}

func byClass(a, b candidate) int {
	return cmp.Compare(slices.Index(classOrder, a.class), slices.Index(classOrder, b.class))
}
func stoppingFirst(a, b candidate) int    { return trueFirst(a.stage == stopping, b.stage == stopping) }
func overRequestFirst(a, b candidate) int { return trueFirst(a.usage > a.request, b.usage > b.request) }
func byPriority(a, b candidate) int       { return cmp.Compare(a.priority, b.priority) }
func byExcess(a, b candidate) int         { return cmp.Compare(b.usage-b.request, a.usage-a.request) }

func byName(a, b candidate) int {
	return cmp.Or(cmp.Compare(a.pod.Namespace, b.pod.Namespace), cmp.Compare(a.pod.Name, b.pod.Name))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// A rule says who goes, and how many, when one resource is short.
type rule struct {
	resource string
	order    []criterion
	summary  string // the order in words
	// causesOnly evicts only the causes of a shortage, and spares a pod whose end would add nothing to ending it. Memory
	// cannot afford this: the kernel would kill instead.
	causesOnly bool
}

var (
	memoryRule = rule{
		resource: "memory", order: []criterion{byClass, stoppingFirst, overRequestFirst, byPriority, byExcess, byName},
		summary: "QoS class, use above the request, and priority",
	}
	diskRule = rule{
		resource: "ephemeral-storage", order: []criterion{stoppingFirst, overRequestFirst, byPriority, byExcess, byName},
		summary: "use above the request, and priority", causesOnly: true,
	}
	pidRule = rule{
		resource: "pids", order: []criterion{stoppingFirst, byPriority, byExcess, byName},
		summary: "priority and use", causesOnly: true,
	}
)

// rank returns the pods that can be evicted, next victim first.
func (r rule) rank(candidates []candidate) []candidate {
	line := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return c.exempt() || c.stage >= killed })
	slices.SortFunc(line, func(a, b candidate) int {
		for _, compare := range r.order {
			if result := compare(a, b); result != 0 {
				return result
			}
		}
		return 0
	})
	return line
}

// choose returns the pods to evict so that shortfall is freed, and whether they and those on their way out do free it.
// A hard threshold may cut a grace period short.
func (r rule) choose(candidates []candidate, shortfall int64, hard bool) (victims []candidate, enough bool) {
	for _, c := range candidates {
		if c.leaving(hard) {
			shortfall -= c.usage
		}
	}
	for _, c := range r.rank(candidates) {
		if shortfall > 0 && c.usage > 0 && !c.leaving(hard) {
			victims = append(victims, c)
			shortfall -= c.usage
		}
	}
	switch {
	case !r.causesOnly:
		return victims, shortfall <= 0
	case shortfall > 0:
		return nil, false
	}
	for i := len(victims) - 1; i >= 0; i-- {
		if shortfall+victims[i].usage <= 0 {
			shortfall += victims[i].usage
			victims = slices.Delete(victims, i, i+1)
		}
	}
	return victims, true
}

// decide answers a threshold that is due.
func (r rule) decide(a *alarm, candidates []candidate) (victims []candidate, enough bool) {
	switch {
	case r.causesOnly:
		return r.chooseAmongCauses(a, candidates)
	case a.signal == memoryStall: // No amount of memory is known to end a stall, so pods go one at a time.
		return r.choose(candidates, 1, a.hard)
	default:
		return r.choose(candidates, a.shortfall(), a.hard)
	}
}

// explain is the message of an eviction.
func (r rule) explain(a *alarm, victim candidate) string {
	use := a.signal.format(victim.usage)
	if victim.request > 0 {
		use += " against a request of " + a.signal.format(victim.request)
	}
	if growth := a.growth(victim); r.causesOnly && a.baseline.byPod != nil && growth > 0 {
		use += ", of which " + a.signal.format(growth) + " came as the node ran short"
	}
	return fmt.Sprintf("The node was low on %s: %s. This pod was next by %s: it is %s, has priority %d, and used %s.",
		r.resource, a.readings(), r.summary, victim.class, victim.priority, use)
}
