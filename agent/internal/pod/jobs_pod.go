package pod

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/store"
)

func (w *worker) view() *v1.Pod { return w.state.view(w.Node.IPs()) }

func (w *worker) saveJob() job {
	uid, encoded := w.state.Pod.UID, w.encoded
	return job{
		do: func(context.Context) error {
			if err := w.archive.save(uid, encoded); err != nil {
				return fmt.Errorf("no container starts until the pod's record can be saved: %w", err)
			}
			return nil
		},
		then: func(time.Time) { w.saved = encoded },
	}
}

func (w *worker) vacateJob() job {
	uid := w.state.Pod.UID
	return job{
		do:   uninterrupted(func(ctx context.Context) error { return w.removeSandbox(ctx, uid) }),
		then: func(time.Time) { w.state.sandboxGone(unconnected) },
	}
}

func (w *worker) prepareJob() job {
	pod, adopted := w.view(), w.state.Sandbox == connected
	return job{
		do: func(ctx context.Context) error {
			if err := w.Cgroups.EnsurePod(context.WithoutCancel(ctx), pod); err != nil || adopted {
				return err
			}
			return w.Runtime.CreateSandbox(ctx, pod)
		},
		then: func(time.Time) { w.state.prepared = true },
	}
}

func (w *worker) connectJob() job {
	pod := w.view()
	var addresses []netip.Addr
	return job{
		do: uninterrupted(func(ctx context.Context) (err error) {
			if store.FromCluster(pod) && !pod.Spec.HostNetwork {
				if err := w.Cluster.NetworkReady(); err != nil {
					return err
				}
			}
			addresses, err = w.Runtime.ConnectSandbox(ctx, pod)
			return err
		}),
		then: func(time.Time) {
			w.state.Sandbox, w.state.IPs = connected, nil
			for _, address := range addresses {
				w.state.IPs = append(w.state.IPs, address.String())
			}
		},
	}
}

func (w *worker) mountJob() job {
	pod, inputs := w.view(), w.state.inputs
	return job{
		do: func(ctx context.Context) error {
			if store.FromCluster(pod) {
				if err := w.Cluster.Supply(ctx, pod); err != nil {
					return err
				}
			}
			return w.Volumes.SetUp(pod)
		},
		then: func(time.Time) { w.state.mounted = inputs },
	}
}

func (w *worker) unlistJob() job {
	uid := w.state.Pod.UID
	return job{
		do: func(ctx context.Context) error {
			w.Services.Unlist(ctx, uid)
			return nil
		},
		then: func(time.Time) { w.state.unlisted = true },
	}
}

func (w *worker) tearDownJob() job {
	uid, comesBack := w.state.Pod.UID, w.state.Ending.Cause == suspended
	return job{
		do: uninterrupted(func(ctx context.Context) error {
			if err := w.removeSandbox(ctx, uid); err != nil || comesBack {
				return err
			}
			return w.Volumes.TearDown(uid)
		}),
		then: func(time.Time) { w.state.sandboxGone(removed) },
	}
}

func (w *worker) forgetJob() job {
	uid := w.state.Pod.UID
	return job{
		do: func(context.Context) error {
			if err := w.Runtime.RemoveLogs(uid); err != nil {
				return err
			}
			return w.archive.delete(uid)
		},
		then: func(time.Time) { w.forgotten() },
	}
}

func (m *Manager) removeSandbox(ctx context.Context, uid types.UID) error {
	if err := m.Runtime.RemoveSandbox(ctx, uid); err != nil {
		return err
	}
	return m.Cgroups.RemovePod(ctx, uid)
}
