package pod

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/node"
)

// enterNode asks the node for room, or tells it of a pod that has some.
func (w *worker) enterNode() {
	s := w.state
	w.seated = true
	request := node.Request{Pod: s.view(nil), Returning: s.Evictions > 0, Bound: s.fromCluster(), Tenant: tenant{w, s}}
	if s.Admission != nil {
		request.Admitted, request.Since, request.Leaving = true, s.Admission.At, s.Ending != nil && s.Ending.Cause == evicted
	}
	w.Node.Request(request)
}

func (w *worker) leaveNode() {
	if w.seated {
		w.seated = false
		w.Node.Release(w.name)
	}
}

// makeWayFor stops the pod for its edited version, once the node would admit that.
func (w *worker) makeWayFor(edited *v1.Pod) {
	s := w.state
	if s.Admission == nil || s.Ending != nil {
		w.delete(nil)
		return
	}
	w.Node.Propose(edited, func(obstacle string) {
		tenant{w, s}.post(func() {
			switch {
			case w.declared != edited:
			case obstacle == "":
				w.delete(nil)
			default:
				first := s.postponed == ""
				if s.postponed = "The pod runs as it was, until its edited version can start. " + obstacle; first {
					w.warn(w.reference(), "EditPostponed", s.postponed)
				}
			}
		})
	})
}

// tenant turns the node's rulings on one pod into messages.
type tenant struct {
	worker *worker
	state  *state
}

func (t tenant) Admit(spec v1.PodSpec) {
	t.post(func() { t.state.admit(spec, time.Now()) })
}

func (t tenant) Refuse(reason, message string) {
	t.post(func() {
		if t.state.refusal.reason != reason {
			t.worker.warn(t.worker.reference(), reason, message)
		}
		t.state.refuse(reason, message, time.Now())
	})
}

func (t tenant) Evict(eviction node.Eviction) {
	t.post(func() {
		if t.state.Ending == nil {
			t.worker.warn(t.worker.reference(), eviction.Reason, eviction.Message)
		}
		t.state.evict(eviction, time.Now())
	})
}

// post drops a ruling that arrives after its pod has gone, or once the host is going down.
func (t tenant) post(message func()) {
	t.worker.inbox.post(func() {
		if t.worker.state == t.state && !t.worker.suspending {
			message()
		}
	})
}
