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
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/minilet/minilet/agent/internal/store"
)

func (k *kind[T]) refuseCreation() error {
	return apierrors.NewForbidden(k.groupResource(), "",
		errors.New("minilet takes objects only from its manifest directory: put the manifest in a file there"))
}

func (k *kind[T]) refuseChange(object T) error {
	file := k.others.fileOf(object)
	if k.namedByPath {
		file = object.GetName()
	}
	advice := errors.New("no file declares it, and minilet takes changes only from its manifest directory")
	if file != "" {
		advice = fmt.Errorf("minilet takes changes only from its manifest directory: edit %s there", file)
	}
	return apierrors.NewForbidden(k.groupResource(), object.GetName(), advice)
}

// fileOf names the file that declares an object, or the workload or Service that made it.
func (c catalog) fileOf(object store.Object) string {
	const deepest = 3 // a pod, its Job and the CronJob
	for range deepest {
		owner := metav1.GetControllerOfNoCopy(object)
		if file := object.GetAnnotations()[store.FileAnnotation]; file != "" || owner == nil {
			return file
		}
		for _, k := range c {
			if found, ok := k.find(object.GetNamespace(), owner); ok {
				object = found
			}
		}
	}
	return ""
}

func (k *kind[T]) serveDeletion(w http.ResponseWriter, r *http.Request, object T) error {
	options, err := deleteOptions(r)
	if err != nil {
		return err
	}
	if err := checkPreconditions(options.Preconditions, object); err != nil {
		return apierrors.NewConflict(k.groupResource(), object.GetName(), err)
	}
	if grace := options.GracePeriodSeconds; grace != nil && *grace < 0 {
		options.GracePeriodSeconds = new(int64(1)) // as the API server reads it
	}
	if len(options.DryRun) == 0 {
		if err := k.delete(object, options.GracePeriodSeconds); err != nil {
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

// deleteOptions reads the query and then the body, which client-go's typed clients send as protobuf.
func deleteOptions(r *http.Request) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	values := r.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_DeleteOptions(&values, options, nil); err != nil {
		return nil, badRequest("invalid delete options: %v", err)
	}
	body, err := io.ReadAll(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d bytes", tooLarge.Limit))
	}
	if err == nil && len(body) > 0 {
		// With an empty scheme, the decoder fills in whatever it is given.
		decoder := serializer.NewCodecFactory(runtime.NewScheme()).UniversalDeserializer()
		_, _, err = decoder.Decode(body, new(v1.SchemeGroupVersion.WithKind("DeleteOptions")), options)
	}
	if err != nil {
		return nil, badRequest("invalid delete options: %v", err)
	}
	return options, nil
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
