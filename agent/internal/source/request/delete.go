package request

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/store"
)

// Delete deletes an object, or starts to. The result's Object is never a successor, since callers wait for its UID to go.
func (s *Source) Delete(ctx context.Context, key store.Key, options *metav1.DeleteOptions) (Result, error) {
	return s.attempt(ctx, key, len(options.DryRun) > 0, func(w *Write) (Result, error) {
		if w.Served == nil {
			return s.deleteMissing(w, options)
		}
		if err := CheckPreconditions(options.Preconditions, w.Served); err != nil {
			return Result{}, apierrors.NewConflict(w.resource(), key.Name, err)
		}
		if store.IsPermanent(key) {
			return Result{}, apierrors.NewForbidden(w.resource(), key.Name, errors.New("this namespace may not be deleted"))
		}
		if override := s.config.Overrides[w.kind()].Delete; override != nil {
			if err := override(ctx, w, options); !errors.Is(err, ErrNotHandled) {
				return Result{Object: s.latest(key, w.Served)}, err
			}
		}
		if event, isRecorded := w.Served.(*v1.Event); isRecorded && !w.isOwn() {
			if !w.DryRun {
				s.config.Store.Forget(event)
			}
			return Result{Object: event, Gone: true}, nil
		}
		if !w.isOwn() {
			return Result{}, s.refuseForeign(w)
		}
		left, err := s.commit(w, func(tx *store.Tx) error {
			if grace := GraceSeconds(options); grace != nil {
				tx.SetGracePeriod(key, *grace)
			}
			return s.delete(w, tx, PropagationOf(options))
		})
		return Result{Object: cmp.Or(left, w.Served), Gone: left == nil}, err
	})
}

func (s *Source) delete(w *Write, tx *store.Tx, policy metav1.DeletionPropagation) error {
	if w.kind() == namespaceKind {
		return s.deleteNamespace(w, tx, policy)
	}
	isPod := func(key store.Key) bool { return key.Kind == "Pod" }
	if policy == metav1.DeletePropagationOrphan && slices.ContainsFunc(tx.Keys(store.DerivedFrom(w.Served.GetUID())), isPod) {
		return apierrors.NewBadRequest(fmt.Sprintf("the pods of %s cannot be orphaned: nothing would declare them", w.Key))
	}
	if w.Entry.Source != store.API || w.kind().Transient { // only the API's lasting objects can wait for their dependents
		policy = metav1.DeletePropagationBackground
	}
	return tx.DeleteWith(w.Entry.Source, w.Key, policy)
}

// PropagationOf returns the policy that a client has chosen, or "".
func PropagationOf(options *metav1.DeleteOptions) metav1.DeletionPropagation {
	switch orphan := options.OrphanDependents; { //nolint:staticcheck // old clients still send it
	case orphan == nil:
		return ptr.Deref(options.PropagationPolicy, "")
	case *orphan:
		return metav1.DeletePropagationOrphan
	}
	return metav1.DeletePropagationBackground
}

// CheckPreconditions says how an object differs from the one that a client means to delete.
func CheckPreconditions(want *metav1.Preconditions, object store.Object) error {
	switch {
	case want == nil:
	case want.UID != nil && *want.UID != object.GetUID():
		return fmt.Errorf("the UID in the precondition (%s) does not match the UID in record (%s)", *want.UID, object.GetUID())
	case want.ResourceVersion != nil && *want.ResourceVersion != object.GetResourceVersion():
		return fmt.Errorf("the ResourceVersion in the precondition (%s) does not match the ResourceVersion in record (%s)",
			*want.ResourceVersion, object.GetResourceVersion())
	}
	return nil
}

// GraceSeconds returns the grace period that a deletion asks for, if any.
func GraceSeconds(options *metav1.DeleteOptions) *int64 {
	if grace := options.GracePeriodSeconds; grace != nil && *grace < 0 {
		return new(int64(1)) // as the API server reads it
	}
	return options.GracePeriodSeconds
}
