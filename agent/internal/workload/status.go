package workload

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// setStatus has the store serve an object with the status that a step of a workload has given it.
func (c *Controller) setStatus(w workload, from store.Object) {
	var restarted *restart
	if owner, ok := w.(rolling); ok && from.GetUID() == w.object().GetUID() {
		restarted = owner.set().Restart
	}
	status := func(object store.Object) reflect.Value { return reflect.ValueOf(object).Elem().FieldByName("Status") }
	c.Store.Table(kinds.Of(from)).SetStatus(from, func(served store.Object) {
		status(served).Set(status(from))
		if restarted != nil {
			*templateOf(served) = restarted.applyTo(*templateOf(served))
		}
		if revision, ok := from.GetAnnotations()[revisionAnnotation]; ok {
			served.SetAnnotations(with(served.GetAnnotations(), revisionAnnotation, revision))
		}
		if job, ok := served.(*batchv1.Job); ok {
			showSpec(job, from.(*batchv1.Job))
		}
		showRefusedEdit(served)
	})
}

// showSpec serves a Job with the spec that its status is about, which has the generated selector and labels. A later
// version, which no step has seen yet, gets only those.
func showSpec(served, stepped *batchv1.Job) {
	if served.Generation == stepped.Generation {
		served.Spec = stepped.Spec
	}
	served.Spec.Selector, served.Spec.Template.Labels = stepped.Spec.Selector, stepped.Spec.Template.Labels
	if len(served.Labels) == 0 {
		served.Labels = served.Spec.Template.Labels
	}
}

// showRefusedEdit keeps a workload whose file has a refused edit from showing a complete rollout, which a script would
// take for that of the edit.
func showRefusedEdit(served store.Object) {
	refusal := served.GetAnnotations()[store.RefusedAnnotation]
	if refusal == "" {
		return
	}
	switch served := served.(type) {
	case *appsv1.Deployment:
		served.Status.Conditions = slices.Clone(served.Status.Conditions)
		for i := range served.Status.Conditions {
			if c := &served.Status.Conditions[i]; c.Type == appsv1.DeploymentProgressing {
				// The only reason that clients take for a failure.
				c.Status, c.Reason, c.Message = v1.ConditionFalse, reasonTimedOut, "An edit was refused, and the last good version runs on: "+refusal
			}
		}
	// These kinds cannot fail. What they can say is that the latest version has not been acted on.
	case *appsv1.StatefulSet:
		served.Status.ObservedGeneration--
	case *appsv1.DaemonSet:
		served.Status.ObservedGeneration--
	}
}
