package cgroups

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// burstable adds up the CPU requests of Burstable pods: their level competes with each Guaranteed
// pod, and must weigh as much as they do together.
type burstable struct {
	mu       sync.Mutex
	requests map[types.UID]int64 // milliCPU
	total    int64
	written  int64 // shares
}

func (b *burstable) add(uid types.UID, milliCPU int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += milliCPU - b.requests[uid]
	b.requests[uid] = milliCPU
}

func (b *burstable) remove(uid types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= b.requests[uid]
	delete(b.requests, uid)
}

// updateBurstable brings the level's shares up to date. Pods that come at once share one write.
func (t *Tree) updateBurstable(ctx context.Context) error {
	b := &t.burstable
	b.mu.Lock()
	defer b.mu.Unlock()
	wanted := shares(b.total)
	if wanted == b.written {
		return nil
	}
	if err := t.apply(ctx, t.qosGroup(v1.PodQOSBurstable), Limits{CPUShares: wanted}); err != nil {
		return err
	}
	b.written = wanted
	return nil
}

// recoverBurstable estimates the requests of the pods that an earlier agent left from their cgroups,
// so that they are not starved until EnsurePod has brought the exact figures.
func (t *Tree) recoverBurstable(ctx context.Context) error {
	t.burstable.requests = map[types.UID]int64{}
	uids, err := t.podsIn(t.dir("cpu", ""), t.qosGroup(v1.PodQOSBurstable))
	if err != nil {
		return err
	}
	file, perCPU := "cpu.shares", int64(1024)
	if t.unified {
		file, perCPU = "cpu.weight", 100
	}
	for _, uid := range uids {
		path := t.driver.path(t.podGroup(v1.PodQOSBurstable, uid))
		if value, err := readNumber(t.dir("cpu", path), file); err == nil {
			t.burstable.add(uid, (value*1000+perCPU-1)/perCPU)
		}
	}
	return t.updateBurstable(ctx)
}
