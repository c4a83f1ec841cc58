package api

import (
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

var scaleForm = form{autoscalingv1.SchemeGroupVersion.WithKind("Scale"), "scale", func() store.Object { return &autoscalingv1.Scale{} }}

func (k *kind) scaleSubresource() subresource {
	return subresource{"scale", scaleForm.kind, []string{http.MethodGet, http.MethodPatch, http.MethodPut}, k.serveScale}
}

func (k *kind) serveScale(w http.ResponseWriter, r *http.Request, workload store.Object) error {
	if r.Method != http.MethodGet {
		e, err := readEdit(r, k.groupResource(), scaleForm)
		if err != nil {
			return err
		}
		result, err := k.requests.Update(r.Context(), k.keyOf(r), func(current store.Object) (store.Object, error) {
			return current, k.rescale(current, e)
		}, request.Options{DryRun: e.requestOptions().DryRun})
		// Admission's warnings are about the rest of the workload, which this client has not sent.
		if warn(w, e, request.Result{}); err != nil {
			return err
		}
		workload = result.Object
	}
	respond(w, http.StatusOK, scaleOf(workload))
	return nil
}

// rescale carries an edit of a workload's Scale over to the workload, with the ownership of its replicas.
func (k *kind) rescale(workload store.Object, e *edit) (err error) {
	owners := managedfields.NewScaleHandler(workload.GetManagedFields(), k.GroupVersion(),
		managedfields.ResourcePathMappings{k.GroupVersion().String(): fieldpath.MakePathOrDie("spec", "replicas")})
	current := scaleOf(workload)
	if current.ManagedFields, err = owners.ToSubresource(); err != nil {
		return err
	}
	result, err := e.result(current)
	if err != nil {
		return err
	}
	wanted := result.(*autoscalingv1.Scale)
	if errs := apivalidation.ValidateNonnegativeField(int64(wanted.Spec.Replicas), field.NewPath("spec", "replicas")); len(errs) > 0 {
		return apierrors.NewInvalid(e.kind.GroupKind(), e.name, errs)
	}
	if manager := e.requestOptions().Manager; manager != "" {
		fields, err := request.FieldManager(e.kind, wanted, e.subresource)
		if err != nil {
			return err
		}
		if _, err := fields.Update(current, wanted, manager); err != nil { // in place
			return err
		}
	}
	managed, err := owners.ToParent(wanted.ManagedFields)
	replicas, _, _ := kinds.ScaledFields(workload)
	*replicas = &wanted.Spec.Replicas
	workload.SetManagedFields(managed)
	workload.SetResourceVersion(wanted.ResourceVersion)
	return err
}

func scaleOf(workload store.Object) *autoscalingv1.Scale {
	wanted, running, selector := kinds.ScaledFields(workload)
	scale := &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: workload.GetNamespace(), Name: workload.GetName(), UID: workload.GetUID(),
			ResourceVersion: workload.GetResourceVersion(), CreationTimestamp: workload.GetCreationTimestamp(),
		},
		Spec:   autoscalingv1.ScaleSpec{Replicas: ptr.Deref(*wanted, 1)},
		Status: autoscalingv1.ScaleStatus{Replicas: running, Selector: metav1.FormatLabelSelector(selector)},
	}
	scale.SetGroupVersionKind(scaleForm.kind)
	return scale
}
