package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
)

const requestTimeout = 10 * time.Second

// object is a pointer to one of the API's types.
type object interface {
	comparable
	runtime.Object
	metav1.Object
}

// resource is where the API server keeps the objects of a type.
type resource[T object] struct {
	schema.GroupVersionResource
	empty func() T
}

func resourceOf[S any, T interface {
	*S
	object
}](group schema.GroupVersion, plural string) resource[T] {
	return resource[T]{group.WithResource(plural), func() T { return new(S) }}
}

// in is the resource's collection in a namespace: "" for all, or for a kind that has none.
func (r resource[T]) in(c *client, namespace string) collection[T] {
	return collection[T]{r, c, namespace}
}

// collection is a gentype client that follows the link to its current server. client-go's clientset would link every
// group's types, which idle in memory.
type collection[T object] struct {
	resource[T]
	client    *client
	namespace string
}

func (c collection[T]) typed() *gentype.Client[T] {
	return gentype.NewClient(c.Resource, c.client.requests(c.GroupVersion()), parameters, c.namespace, c.empty)
}

func (c collection[T]) get(ctx context.Context, name string) (T, error) {
	return c.typed().Get(ctx, name, metav1.GetOptions{})
}

func (c collection[T]) create(ctx context.Context, object T) (T, error) {
	return c.typed().Create(ctx, object, metav1.CreateOptions{})
}

// fields is a part of a JSON object.
type fields map[string]any

// merge applies a JSON merge patch.
func (c collection[T]) merge(ctx context.Context, name string, patch fields) error {
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = c.typed().Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{})
	}
	return err
}

// patchStatus replaces the status of an object, unless that has changed since it was read.
func patchStatus[T object, Status any](ctx context.Context, c collection[T], read T, status Status) error {
	body, err := json.Marshal([]fields{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": read.GetResourceVersion()},
		{"op": "add", "path": "/status", "value": status},
	})
	if err == nil {
		_, err = c.typed().Patch(ctx, read.GetName(), types.JSONPatchType, body, metav1.PatchOptions{}, "status")
	}
	return err
}

// remove deletes an object at once, and never another of its name.
func (c collection[T]) remove(ctx context.Context, object T) error {
	return c.typed().Delete(ctx, object.GetName(), metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(object.GetUID())),
	})
}

// sameOnTheWire compares as the API server would, to which a time has whole seconds and an empty list is none.
func sameOnTheWire[T any](a, b T) bool {
	encodedA, errA := json.Marshal(a)
	encodedB, errB := json.Marshal(b)
	return errA == nil && errB == nil && string(encodedA) == string(encodedB)
}

// answered tells the API server's own errors from a failure to reach it.
func answered(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}

// refused says that the same request would fail again.
func refused(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && failure.ErrStatus.Code < http.StatusInternalServerError && failure.ErrStatus.Code != http.StatusTooManyRequests
}
