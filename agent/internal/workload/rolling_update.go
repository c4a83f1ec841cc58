package workload

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/minilet/minilet/agent/internal/node"
)

// bounds are the numbers of pods between which a rollout stays. As in Kubernetes, pods that are stopping do not count.
type bounds struct{ replicas, surge, unavailable int32 }

func (b bounds) maxPods() int32      { return b.replicas + b.surge }
func (b bounds) minAvailable() int32 { return b.replicas - b.unavailable }

func rollingBounds(replicas int32, maxSurge, maxUnavailable *intstr.IntOrString) bounds {
	b := bounds{replicas, portion(maxSurge, replicas, true), portion(maxUnavailable, replicas, false)}
	if b.surge == 0 && b.unavailable == 0 { // by rounding
		b.unavailable = min(1, replicas)
	}
	return b
}

// portion resolves a number or percentage of the replicas. More than all of them would make no difference.
func portion(amount *intstr.IntOrString, replicas int32, roundUp bool) int32 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(amount, int(replicas), roundUp) // it has been validated
	return int32(min(n, int(replicas)))
}

// confirmedStages are the stages by which a rollout gives up old pods. A new pod may seem to have been ready for
// minReadySeconds only because the agent was down, so it counts as available only once the agent has watched that long.
func (c *podSet) confirmedStages(p *pass, stages podStages, minReadySeconds int32) podStages {
	if minReadySeconds == 0 || p.reached(p.watched.Add(seconds(minReadySeconds))) {
		return stages
	}
	stages = maps.Clone(stages)
	for _, m := range c.Members {
		if m.Revision == c.latest().Hash {
			stages[m.Name] = min(stages[m.Name], ready)
		}
	}
	return stages
}

// rollingUpdate removes the members that an update to the latest revision can spare, and returns how many new ones to add.
func (c *podSet) rollingUpdate(p *pass, b bounds, stages podStages, pods renderPods) (toAdd int32) {
	updated, old := inRevision(c.latest().Hash), c.outdated()
	c.scaleDown(c.count(updated)-b.replicas, updated, stages)
	// Old pods count whether they are available or not, or a reboot would throw out the only version known to work.
	surplus := func() int32 { return c.count(old) + c.count(updated.and(stages.atLeast(available))) - b.replicas }
	c.vacate(p, c.leastReady(surplus(), old, stages))
	c.replace(p, c.leastReady(surplus()+b.unavailable, old, stages), b.replicas, pods)
	if p.awaited == nil {
		c.unblockSurge(p, stages, pods)
	}
	c.scaleDown(c.count(allMembers)-b.maxPods(), allMembers, stages)
	return min(b.replicas-c.count(updated), b.maxPods()-c.count(allMembers))
}

// unblockSurge gives the place of an old pod to a new one for which the node will never have another. It does so for one
// pod at a time: not while an old one is stopping, or a new one starting.
func (c *podSet) unblockSurge(p *pass, stages podStages, pods renderPods) {
	updated := inRevision(c.latest().Hash)
	refused := func(m member) bool {
		return p.pods[m.Name] != nil && podCondition(p.pods[m.Name], v1.PodScheduled).Status == v1.ConditionFalse
	}
	unavailable := updated.and(stages.atLeast(available).others())
	blocked := c.pick(unavailable.and(refused))
	old := c.leastReady(1, c.outdated().and(p.hasPlace), stages)
	if len(blocked) == 0 || len(old) == 0 || int(c.count(unavailable)) > len(blocked) || len(c.terminating(p)) > 0 {
		return
	}
	if p.mayReplace(node.Replacement{Old: p.namesOf(old), New: pods(blocked[:1]), Surge: p.namesOf(blocked)}) {
		c.Members[slices.Index(c.Members, blocked[0])].Replaces = old[0].Name
		c.remove(among(old))
	}
}

// recreate removes all old pods once the new ones can start, and returns how many to add once they have gone.
func (c *podSet) recreate(p *pass, replicas int32, stages podStages, pods renderPods) (toAdd int32) {
	c.scaleDown(c.count(allMembers)-replicas, allMembers, stages)
	c.replace(p, c.pick(c.outdated()), replicas, pods)
	isOld := func(pod *v1.Pod) bool { return pod.Labels[templateHashLabel] != c.latest().Hash }
	if c.count(c.outdated()) > 0 || slices.ContainsFunc(c.terminating(p), isOld) {
		return 0
	}
	return replicas - c.count(allMembers)
}
