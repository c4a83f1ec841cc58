package pod

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/store"
)

// EvictPod evicts a pod on request. The pod has done nothing wrong, so its successor asks for a place with no back-off.
// A pod that may not run again has none, and stays.
func (m *Manager) EvictPod(ctx context.Context, pod *v1.Pod, graceSeconds *int64) (stays bool, err error) {
	if store.FromCluster(pod) {
		return false, apierrors.NewForbidden(v1.Resource("pods"), pod.Name, errors.New("it belongs to the cluster: drain the node there, with kubectl"))
	}
	eviction := node.Eviction{Reason: "Evicted", Message: "The pod was evicted on request, as by a drain."}
	if graceSeconds != nil {
		eviction.MaxGrace = new(seconds(*graceSeconds))
	}
	m.Node.Evict(pod.UID, eviction)

	answer := make(chan bool, 1)
	if !m.tell(nameOf(pod), func(w *worker) { answer <- w.hastenSuccessor(pod.UID) }) {
		return false, nil
	}
	select {
	case stays = <-answer:
		return stays, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

func (w *worker) hastenSuccessor(uid types.UID) (stays bool) {
	switch s := w.state; {
	case s == nil || s.Pod.UID != uid || s.Pod.DeletionTimestamp != nil:
	case s.Ending == nil: // it was waiting for a place, so the node had nothing to evict
		w.delete(nil)
	case s.Ending.ReturnAt.IsZero():
		return true
	default:
		s.Ending.ReturnAt = time.Now()
	}
	return false
}
