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

// setStatus has the store serve an object with the status that a step has given it.
func (c *Controller) setStatus(from store.Object) {
	status := func(object store.Object) reflect.Value { return reflect.ValueOf(object).Elem().FieldByName("Status") }
	c.Store.Table(kinds.Of(from)).SetStatus(from, func(served store.Object) {
		status(served).Set(status(from))
		switch served := served.(type) {
		case *appsv1.Deployment:
			if revision, ok := from.GetAnnotations()[revisionAnnotation]; ok {
				served.Annotations = with(served.Annotations, revisionAnnotation, revision)
			}
		case *batchv1.Job: // the spec that the status is about, with its generated selector
			served.Spec = from.(*batchv1.Job).Spec
		}
		showRefusedEdit(served)
	})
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
