package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const requestTimeout = 10 * time.Second

// resource is where the API server keeps the objects of a type.
type resource[T any] struct{ group, plural string }

const coreGroup = "/api/v1"

// in is the resource's collection in a namespace: "" for all, or for a kind that has none.
func (r resource[T]) in(c *client, namespace string) collection[T] {
	return collection[T]{r, c, namespace}
}

type collection[T any] struct {
	resource[T]
	client    *client
	namespace string
}

func (c collection[T]) request(method string) *rest.Request {
	return c.client.request(method).AbsPath(c.group).NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.plural)
}

func (c collection[T]) patch(kind types.PatchType, name string) *rest.Request {
	return c.request(http.MethodPatch).SetHeader("Content-Type", string(kind)).Name(name)
}

func (c collection[T]) get(ctx context.Context, name string) (*T, error) {
	return answer[T](ctx, c.request(http.MethodGet).Name(name))
}

func (c collection[T]) create(ctx context.Context, object *T) (*T, error) {
	return exchange[T](ctx, c.request(http.MethodPost), object)
}

// merge applies a JSON merge patch.
func (c collection[T]) merge(ctx context.Context, name string, patch fields) (*T, error) {
	return exchange[T](ctx, c.patch(types.MergePatchType, name), patch)
}

// fields is a part of a JSON object.
type fields map[string]any

// patchStatus replaces the status of an object, unless that has changed since it was read.
func patchStatus[T, Status any](ctx context.Context, c collection[T], read metav1.Object, status Status) error {
	request := c.patch(types.JSONPatchType, read.GetName()).SubResource("status")
	_, err := exchange[T](ctx, request, []fields{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": read.GetResourceVersion()},
		{"op": "add", "path": "/status", "value": status},
	})
	return err
}

// remove deletes an object at once, and never another of its name.
func (c collection[T]) remove(ctx context.Context, object metav1.Object) error {
	options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(object.GetUID()))}
	_, err := exchange[struct{}](ctx, c.request(http.MethodDelete).Name(object.GetName()), options)
	return err
}

func exchange[Answer, Body any](ctx context.Context, request *rest.Request, body Body) (*Answer, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return answer[Answer](ctx, request.Body(encoded))
}

func answer[T any](ctx context.Context, request *rest.Request) (*T, error) {
	result := request.Timeout(requestTimeout).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	object := new(T)
	return object, json.Unmarshal(body, object)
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
