package cluster

import (
	"errors"
	"net"
	"net/http"
	"sync/atomic"

	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"
)

// The kubelet's limits.
const requestsPerSecond, requestBurst = 50, 100

// link is the way to the API server. Where it leads, and with which credentials, can be changed under its clients.
type link struct {
	dialer *connrotation.Dialer
	rest   atomic.Pointer[rest.RESTClient]
}

// newConnection fails every request until it is given a server to use.
func newConnection() *link {
	l := &link{dialer: connrotation.NewDialer((&net.Dialer{Timeout: requestTimeout}).DialContext)}
	if err := l.use(&rest.Config{Host: "api-server", Transport: nowhere{}}); err != nil {
		panic(err)
	}
	return l
}

type nowhere struct{}

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the node has no credentials yet")
}

func (l *link) use(server *rest.Config) error {
	scheme := runtime.NewScheme() // for errors and the kinds that are watched: client-go's own holds every group
	if err := errors.Join(v1.AddToScheme(scheme), certificatesv1.AddToScheme(scheme)); err != nil {
		return err
	}
	config := rest.CopyConfig(server)
	config.Dial, config.NegotiatedSerializer = l.dialer.DialContext, serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	if err == nil {
		l.rest.Store(client)
		l.closeAll()
	}
	return err
}

// closeAll closes every connection, so that watches begin again.
func (l *link) closeAll() { l.dialer.CloseAll() }

// client is a user of a link, with a rate limit of its own.
type client struct {
	link  *link
	limit flowcontrol.RateLimiter
}

func (l *link) client() *client {
	return &client{l, flowcontrol.NewTokenBucketRateLimiter(requestsPerSecond, requestBurst)}
}

func (c *client) request(method string) *rest.Request {
	return c.link.rest.Load().Verb(method).Throttle(c.limit)
}
