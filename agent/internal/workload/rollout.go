package workload

import (
	"maps"

	"k8s.io/apimachinery/pkg/util/intstr"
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

// witnessed is the census by which a rollout gives up old pods. A new pod may seem to have lasted minReadySeconds only
// because nobody watched it, so it has to last that long in sight.
func (c *crew) witnessed(p *pass, health census, minReadySeconds int32) census {
	if minReadySeconds == 0 || p.reached(p.watched.Add(seconds(minReadySeconds))) {
		return health
	}
	health = maps.Clone(health)
	for _, m := range c.Members {
		if m.Revision == c.latest().Hash {
			health[m.Name] = min(health[m.Name], ready)
		}
	}
	return health
}

// roll dismisses what a rolling update to the latest revision can spare, and returns how many of that to hire.
func (c *crew) roll(b bounds, health census) (vacancies int32) {
	updated := of(c.latest().Hash)
	c.dismiss(c.count(updated)-b.replicas, updated, health)
	// Old pods count whether they are available or not, or a reboot would throw out the only version known to work.
	spare := c.count(updated.others()) + c.count(updated.and(health.atLeast(available))) - b.minAvailable()
	c.dismiss(spare, updated.others(), health)
	c.dismiss(c.count(everyone)-b.maxPods(), everyone, health)
	return min(b.replicas-c.count(updated), b.maxPods()-c.count(everyone))
}

// recreate dismisses all old pods, and returns how many to hire once they have gone.
func (c *crew) recreate(p *pass, replicas int32, health census, hashLabel string) (vacancies int32) {
	hash := c.latest().Hash
	c.dismissAll(of(hash).others())
	c.dismiss(c.count(everyone)-replicas, everyone, health)
	for _, pod := range c.leaving(p) {
		if pod.Labels[hashLabel] != hash {
			return 0
		}
	}
	return replicas - c.count(everyone)
}
