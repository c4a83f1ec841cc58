package request

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// Delete deletes an object, or starts to. The result's Object is never a successor, since callers wait for its UID to go.
func (s *Source) Delete(ctx context.Context, key store.Key, options *metav1.DeleteOptions) (Result, error) {
	return s.attempt(ctx, key, len(options.DryRun) > 0, func(w *Write) (Result, error) {
		if w.Served == nil {
			return Result{}, apierrors.NewNotFound(w.resource(), key.Name)
		}
		if err := CheckPreconditions(options.Preconditions, w.Served); err != nil {
			return Result{}, apierrors.NewConflict(w.resource(), key.Name, err)
		}
		if override := s.config.Overrides[w.kind()].Delete; override != nil {
			if err := override(ctx, w, options); !errors.Is(err, ErrNotHandled) {
				return Result{Object: s.latest(key, w.Served)}, err
			}
		}
		if !w.isOwn() {
			return Result{}, s.refuseForeign(w)
		}
		left, err := s.commit(w, func(tx *store.Tx) error {
			if grace := GraceSeconds(options); grace != nil {
				tx.SetGracePeriod(key, *grace)
			}
			return tx.Delete(w.Entry.Source, key)
		})
		return Result{Object: cmp.Or(left, w.Served), Gone: left == nil}, err
	})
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
