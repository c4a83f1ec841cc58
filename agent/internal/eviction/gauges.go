package eviction

import (
	"context"
	"errors"
	"io/fs"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/cgroups"
)

type memoryGauge struct {
	cgroups *cgroups.Tree
	policy  Policy
	stall   *stallMeter // nil unless a threshold needs it

	host, pods cgroups.Memory // at the last sample
	doubted    bool           // the last sample should soon be repeated
}

func (g *memoryGauge) sample(context.Context) (sample, error) {
	host, hostErr := g.cgroups.HostMemory()
	pods, podsErr := g.cgroups.RootMemory()
	s := sample{hostMemory: {host.Available(), host.Limit}}
	g.doubted = false
	if pods.Limit < host.Limit { // Otherwise the host runs short first.
		s[podsMemory] = reading{pods.Available(), pods.Limit}
		switch free := pods.Limit - pods.Usage; {
		case podsErr != nil || !mayBeStale(g.host, host, g.pods, pods):
		case g.policy.ample(podsMemory, reading{free, pods.Limit}, memoryRate):
			// Only the cache can lag. A refresh visits every container, and each pod that starts would cause one.
			s[podsMemory] = reading{free, pods.Limit}
		default:
			podsErr, g.doubted = g.cgroups.RefreshRootMemory(), true
		}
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

// mayBeStale says that the host, whose figures never lag, has lost memory that the pods' figures do not account for.
func mayBeStale(hostBefore, host, podsBefore, pods cgroups.Memory) bool {
	const noise = 4 << 20
	anonymous := (host.RSS - hostBefore.RSS) - (pods.RSS - podsBefore.RSS)
	ofAnyKind := (hostBefore.Available() - host.Available()) - (podsBefore.Available() - pods.Available())
	return hostBefore.Limit > 0 && pods.Reclaimable > noise && max(anonymous, ofAnyKind) > noise
}

func (g *memoryGauge) weigh(_ context.Context, pod *v1.Pod) (holdings, error) {
	memory, err := g.cgroups.PodMemory(pod)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	held := memory.Usage - memory.Reclaimable // its clean cache is available already
	return holdings{hostMemory: held, podsMemory: held, memoryStall: held}, nil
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

type pidGauge struct{ cgroups *cgroups.Tree }

func (g pidGauge) sample(context.Context) (sample, error) {
	host, hostErr := g.cgroups.HostUsage()
	pods, podsErr := g.cgroups.RootUsage()
	return sample{
		hostPIDs: {max(host.PidLimit-host.Pids, 0), host.PidLimit},
		podsPIDs: {max(pods.PidLimit-pods.Pids, 0), pods.PidLimit},
	}, errors.Join(hostErr, podsErr)
}

func (g pidGauge) weigh(_ context.Context, pod *v1.Pod) (holdings, error) {
	usage, err := g.cgroups.PodUsage(pod)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	return holdings{hostPIDs: usage.Pids, podsPIDs: usage.Pids}, nil
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
