package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

const (
	requestTimeout = 10 * time.Second
	// The kubelet's limits.
	requestsPerSecond, requestBurst = 50, 100
)

// link is the way to the API server. Its credentials can be changed under the clients that use it.
type link struct {
	server    *rest.Config // without credentials
	dialer    *connrotation.Dialer
	transport atomic.Pointer[http.RoundTripper]
}

func newLink(config *rest.Config) *link {
	dialer := &net.Dialer{Timeout: requestTimeout}
	return &link{server: rest.AnonymousClientConfig(config), dialer: connrotation.NewDialer(dialer.DialContext)}
}

func (l *link) use(credentials *rest.Config) error {
	config := rest.CopyConfig(credentials)
	config.Dial = l.dialer.DialContext
	transport, err := rest.TransportFor(config)
	if err == nil {
		l.transport.Store(&transport)
		l.hangUp()
	}
	return err
}

// hangUp closes every connection, so that watches begin again.
func (l *link) hangUp() { l.dialer.CloseAll() }

func (l *link) RoundTrip(request *http.Request) (*http.Response, error) {
	transport := l.transport.Load()
	if transport == nil {
		return nil, errors.New("the node has no certificate yet")
	}
	return (*transport).RoundTrip(request)
}

// client makes a client with a rate limit of its own.
func (l *link) client() (*client, error) {
	scheme := runtime.NewScheme() // for errors only: typed clients would double the size of the program
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config := rest.CopyConfig(l.server)
	config.QPS, config.Burst = requestsPerSecond, requestBurst
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	c, err := rest.UnversionedRESTClientForConfigAndClient(config, &http.Client{Transport: l})
	return &client{c}, err
}

type client struct{ rest *rest.RESTClient }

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

func (c collection[T]) request(r *rest.Request) *rest.Request {
	return r.AbsPath(c.group).NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.plural)
}

func (c collection[T]) get(ctx context.Context, name string) (*T, error) {
	return answer[T](ctx, c.request(c.client.rest.Get()).Name(name))
}

func (c collection[T]) create(ctx context.Context, object *T) (*T, error) {
	return exchange[T](ctx, c.request(c.client.rest.Post()), object)
}

// merge applies a JSON merge patch.
func (c collection[T]) merge(ctx context.Context, name string, patch fields) (*T, error) {
	return exchange[T](ctx, c.request(c.client.rest.Patch(types.MergePatchType)).Name(name), patch)
}

// fields is a part of a JSON object.
type fields map[string]any

// patchStatus replaces the status of an object, unless that has changed since it was read.
func patchStatus[T, Status any](ctx context.Context, c collection[T], read metav1.Object, status Status) error {
	request := c.request(c.client.rest.Patch(types.JSONPatchType)).Name(read.GetName()).SubResource("status")
	_, err := exchange[T](ctx, request, []fields{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": read.GetResourceVersion()},
		{"op": "add", "path": "/status", "value": status},
	})
	return err
}

// remove deletes an object at once, and never another of its name.
func (c collection[T]) remove(ctx context.Context, object metav1.Object) error {
	options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(object.GetUID()))}
	_, err := exchange[struct{}](ctx, c.request(c.client.rest.Delete()).Name(object.GetName()), options)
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
	return answerWithin[T](ctx, request, requestTimeout)
}

func answerWithin[T any](ctx context.Context, request *rest.Request, timeout time.Duration) (*T, error) {
	result := request.Timeout(timeout).Do(ctx)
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
