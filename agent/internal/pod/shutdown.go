package pod

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/component-helpers/scheduling/corev1"
)

// clearingTime is what a pod needs after its grace period: the least time between the signals, and its removal.
const clearingTime = minimumGrace + 3*time.Second

// Suspend stops all pods within a budget and a few seconds, lowest priority first, so that they come back with the next
// agent. Each priority gets an equal share of what is left of the budget.
func (m *Manager) Suspend(ctx context.Context, budget time.Duration) error {
	tiers := map[int32][]*worker{}
	for _, w := range m.allWorkers() {
		var priority int32
		if pod, ok := m.Store.Pods.Get(w.name.Namespace, w.name.Name); ok {
			priority = corev1.PodPriority(pod)
		}
		tiers[priority] = append(tiers[priority], w)
	}
	end := time.Now().Add(budget)
	for i, priority := range slices.Sorted(maps.Keys(tiers)) {
		share := max(time.Until(end), 0) / time.Duration(len(tiers)-i)
		for _, w := range tiers[priority] {
			w.inbox.post(func() { w.suspend(share) })
		}
		turn, cancel := context.WithTimeout(ctx, share)
		_ = awaitRest(turn, tiers[priority]) // one that takes longer is being killed, and holds up no other
		cancel()
	}
	ctx, cancel := context.WithDeadline(ctx, latest(end, time.Now()).Add(clearingTime))
	defer cancel()
	return awaitRest(ctx, m.allWorkers())
}

// awaitRemoval returns when all pods, having been withdrawn, are gone.
func (m *Manager) awaitRemoval(ctx context.Context) error { return awaitRest(ctx, m.allWorkers()) }

func awaitRest(ctx context.Context, workers []*worker) error {
	for _, w := range workers {
		select {
		case <-w.atRest:
		case <-ctx.Done():
			return fmt.Errorf("pod %s has not stopped in time", w.name)
		}
	}
	return nil
}

// Purge deletes all records. Call it after Run has returned.
func (m *Manager) Purge() error {
	return errors.Join(os.RemoveAll(m.recordFiles.dir), os.Remove(filepath.Join(m.RunDir, bootFile)))
}
