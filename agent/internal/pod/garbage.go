package pod

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// resweepEvery is only a safety net: garbage comes from crashes, and the first sweep follows those.
const resweepEvery = 10 * time.Minute

// sweepFirst keeps a pod whose record is lost from running beside its successor, on the same claim. All supervision
// waits for it, so it is soon given up, and left to the regular sweep.
func (m *Manager) sweepFirst(ctx context.Context) {
	const patience = 30 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := m.sweep(ctx); err != nil {
		m.Log.Warn("A pod whose record is lost may run beside its successor for a while", "error", err)
	}
}

func (m *Manager) sweepRegularly(ctx context.Context) {
	for failures := 0; ; {
		wait := resweepEvery
		if err := m.sweep(ctx); err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			if failures++; failures == 1 {
				m.Log.Warn("Cannot look for or remove the remains of unknown pods; trying again", "error", err)
			}
			wait = stepBackoff.After(failures)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// sweep removes what belongs to no pod: the start of one that was never recorded, or all of one whose record was damaged.
func (m *Manager) sweep(ctx context.Context) error {
	sandboxes, err1 := m.Runtime.Pods(ctx)
	groups, err2 := m.Cgroups.Pods()
	volumes, err3 := m.Volumes.Pods()
	logs := m.LogFiles.Pods()
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	// A pod is known before it makes anything, so asking second cannot take a new one for garbage.
	known := map[types.UID]bool{}
	for _, w := range m.allWorkers() {
		if pod := w.pod.Load(); pod != nil {
			known[pod.UID] = true
		}
	}
	var faults []error
	for _, uid := range slices.Concat(sandboxes, groups, volumes, logs) {
		if !known[uid] {
			known[uid] = true
			faults = append(faults, m.removeRemains(ctx, uid))
		}
	}
	return errors.Join(faults...)
}

func (m *Manager) removeRemains(ctx context.Context, uid types.UID) error {
	m.Log.Info("Removing the remains of an unknown pod", "uid", uid)
	if err := m.removeSandbox(ctx, uid); err != nil {
		return err
	}
	return errors.Join(m.Volumes.TearDown(uid), m.LogFiles.Remove(uid))
}
