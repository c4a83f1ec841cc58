package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

func (k *kind) refuseCreation() error {
	return apierrors.NewForbidden(k.groupResource(), "",
		errors.New("minilet takes objects only from its manifest directory: put the manifest in a file there"))
}

func (k *kind) refuseChange(object store.Object) error {
	file := fileOf(k.store, object)
	if k.NamedByPath {
		file = object.GetName()
	}
	advice := errors.New("no file declares it, and minilet takes changes only from its manifest directory")
	if file != "" {
		advice = fmt.Errorf("minilet takes changes only from its manifest directory: edit %s there", file)
	}
	return apierrors.NewForbidden(k.groupResource(), object.GetName(), advice)
}

// fileOf names the file that declares an object, or the workload that made it.
func fileOf(s *store.Store, object store.Object) string {
	const deepest = 3 // a pod, its Job and the CronJob
	for range deepest {
		owner := metav1.GetControllerOfNoCopy(object)
		if file := object.GetAnnotations()[store.FileAnnotation]; file != "" || owner == nil {
			return file
		}
		if ownerKind := kinds.Named(owner.Kind); ownerKind != nil {
			if found, ok := s.Table(ownerKind).Get(object.GetNamespace(), owner.Name); ok {
				object = found
			}
		}
	}
	return ""
}

func (k *kind) serveDeletion(w http.ResponseWriter, r *http.Request, object store.Object) error {
	options, err := deleteOptions(r)
	if err != nil {
		return err
	}
	if err := checkPreconditions(options.Preconditions, object); err != nil {
		return apierrors.NewConflict(k.groupResource(), object.GetName(), err)
	}
	if k.checkDelete != nil {
		if err := k.checkDelete(options); err != nil {
			return err
		}
	}
	if len(options.DryRun) == 0 {
		if err := k.delete(object, options); err != nil {
			return err
		}
	}
	// The caller waits for this UID to go, so never answer with a successor.
	if current, ok := k.table.Get(object.GetNamespace(), object.GetName()); ok && current.GetUID() == object.GetUID() {
		object = current
	}
	respond(w, http.StatusOK, object)
	return nil
}

func graceSeconds(options *metav1.DeleteOptions) *int64 {
	if grace := options.GracePeriodSeconds; grace != nil && *grace < 0 {
		return new(int64(1)) // as the API server reads it
	}
	return options.GracePeriodSeconds
}

// deleteOptions reads the query and then the body.
func deleteOptions(r *http.Request) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	values := r.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_DeleteOptions(&values, options, nil); err != nil {
		return nil, badRequest("invalid delete options: %v", err)
	}
	body, err := readBody(r)
	if err != nil || len(body) == 0 {
		return options, err
	}
	if err := decode(body, v1.SchemeGroupVersion.WithKind("DeleteOptions"), options); err != nil {
		return nil, badRequest("invalid delete options: %v", err)
	}
	return options, nil
}

func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d bytes", tooLarge.Limit))
	}
	return body, err
}

// decode reads JSON, or the protobuf that client-go's typed clients send.
func decode(body []byte, kind schema.GroupVersionKind, into runtime.Object) error {
	// With an empty scheme, the decoder fills in whatever it is given.
	_, _, err := serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer().Decode(body, &kind, into)
	return err
}

func checkPreconditions(want *metav1.Preconditions, object store.Object) error {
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
