package eviction

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cgroups"
)

// noise is how far the kernel's batching lets its figures of memory disagree.
const noise = 4 << 20

type memoryGauge struct {
	cgroups *cgroups.Tree
	refresh func() (rss int64, err error) // the tree's RefreshRootMemory
	policy  Policy
	stall   *stallMeter // nil unless a threshold needs it

	lag        lagMeter
	host, pods cgroups.Memory // at the last sample
	doubted    bool           // the last sample should soon be repeated
}

func (g *memoryGauge) sample(context.Context) (sample, error) {
	host, hostErr := g.cgroups.HostMemory()
	pods, podsErr := g.cgroups.RootMemory()
	s := sample{hostMemory: {host.Available(), host.Limit}}
	g.doubted = false
	if podsErr == nil && pods.Limit < host.Limit { // Otherwise the host runs short first.
		s[podsMemory], g.doubted, podsErr = g.podsReading(host, pods, time.Now())
	}
	g.host, g.pods = host, pods
	if g.stall == nil {
		return s, errors.Join(hostErr, podsErr)
	}
	total, err := g.cgroups.HostMemoryStall()
	if err == nil {
		s[memoryStall] = g.stall.read(total, time.Now())
	}
	return s, errors.Join(hostErr, podsErr, err)
}

// podsReading reads the pods' figures, in which the cache can lag either way. It refreshes those in doubt.
func (g *memoryGauge) podsReading(host, pods cgroups.Memory, now time.Time) (r reading, doubted bool, err error) {
	shown, free := reading{pods.Available(), pods.Limit}, reading{pods.Limit - pods.Usage, pods.Limit}
	switch lag := g.lag.read(pods.Unlisted, now); {
	case lag > noise && !g.policy.ample(podsMemory, shown, 0):
		rss, err := g.refresh()
		if cache := lag - max(rss-pods.RSS, 0); cache > noise {
			shown.available += cache // What is not anonymous may all be new cache, for which nobody must die.
		}
		return shown, true, err
	case !mayBeStale(g.host, host, g.pods, pods):
		return shown, false, nil
	case g.policy.ample(podsMemory, free, memoryRate):
		return free, false, nil // A refresh visits every container, and each pod that starts would cause one.
	}
	_, err = g.refresh()
	return shown, true, err
}

// lagWindow is longer than the kernel leaves a cgroup's figures standing.
const lagWindow = 2500 * time.Millisecond

// lagMeter tells unlisted memory that is new from what is always there. What lasts a whole window is no lag, but of a
// kind that this kernel does not list.
type lagMeter struct {
	since        time.Time
	usual, least int64 // the lowest readings since the last window began, and since this one did
}

func (m *lagMeter) read(unlisted int64, now time.Time) int64 {
	m.least = min(m.least, unlisted)
	if now.Sub(m.since) > lagWindow {
		*m = lagMeter{since: now, usual: m.least, least: unlisted}
	}
	m.usual = min(m.usual, unlisted)
	return unlisted - m.usual
}

// mayBeStale says that the host, whose figures never lag, has lost memory that the pods' figures do not account for.
func mayBeStale(hostBefore, host, podsBefore, pods cgroups.Memory) bool {
	anonymous := (host.RSS - hostBefore.RSS) - (pods.RSS - podsBefore.RSS)
	ofAnyKind := (hostBefore.Available() - host.Available()) - (podsBefore.Available() - pods.Available())
	return hostBefore.Limit > 0 && pods.Reclaimable > noise && max(anonymous, ofAnyKind) > noise
}

func (g *memoryGauge) usageOf(_ context.Context, pod *v1.Pod) (podUsage, error) {
	memory, err := g.cgroups.PodMemory(pod)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	held := memory.Usage - memory.Reclaimable // its clean cache is available already
	return podUsage{hostMemory: held, podsMemory: held, memoryStall: held}, nil
}

const stallWindow = 2 * time.Second

// stallMeter turns the kernel's running total into the share of the last window. The kernel's own averages would go on
// showing a stall long after its cause was evicted.
type stallMeter struct {
	since time.Time
	total time.Duration
	last  reading
}

func (s *stallMeter) read(total time.Duration, now time.Time) reading {
	switch elapsed := now.Sub(s.since); {
	case s.since.IsZero():
		*s = stallMeter{now, total, reading{int64(stallWindow), int64(stallWindow)}}
	case elapsed >= stallWindow:
		*s = stallMeter{now, total, reading{int64(max(elapsed-(total-s.total), 0)), int64(elapsed)}}
	}
	return s.last
}

func (s *stallMeter) reset() { *s = stallMeter{} }
