package node

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/test/testhost"
)

func socketClient(socket string) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, // The agent may be another one by the next request.
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

func (n *Node) open(ctx context.Context, path string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://minilet"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := n.api.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	}
	return response.Body, nil
}

// Get returns the object at a path of the agent's API.
func Get[T any](n *Node, path string) (object T) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testhost.Patience)
	defer cancel()
	body, err := n.open(ctx, path)
	n.must(err)
	defer body.Close()
	n.must(json.NewDecoder(body).Decode(&object))
	return object
}

// Await watches the collection at a path of the agent's API until done accepts it. It sees every
// state that the API reports from now on, however short. what completes "waiting for".
func Await[T metav1.Object](n *Node, path, what string, done func([]T) bool) {
	n.t.Helper()
	list := Get[struct {
		Metadata metav1.ListMeta
		Items    []T
	}](n, path)
	if done(list.Items) {
		return
	}
	objects := map[string]T{}
	key := func(object T) string { return object.GetNamespace() + "/" + object.GetName() }
	for _, object := range list.Items {
		objects[key(object)] = object
	}
	ctx, cancel := context.WithTimeout(context.Background(), testhost.Patience)
	defer cancel()
	body, err := n.open(ctx, path+"?watch=true&resourceVersion="+list.Metadata.ResourceVersion)
	n.must(err)
	defer body.Close()
	for changes := json.NewDecoder(body); ; {
		var change struct {
			Type   watch.EventType
			Object T
		}
		if err := changes.Decode(&change); err != nil {
			n.t.Fatalf("waiting for %s: %v", what, err)
		}
		objects[key(change.Object)] = change.Object
		if change.Type == watch.Deleted {
			delete(objects, key(change.Object))
		}
		if done(slices.Collect(maps.Values(objects))) {
			return
		}
	}
}

// Pods returns the pods of all namespaces.
func (n *Node) Pods() []v1.Pod {
	n.t.Helper()
	return Get[v1.PodList](n, "/api/v1/pods").Items
}

// Events returns the events about the pod, manifest or other object with this name.
func (n *Node) Events(about string) []v1.Event {
	n.t.Helper()
	return slices.DeleteFunc(Get[v1.EventList](n, "/api/v1/events").Items, func(e v1.Event) bool {
		return e.InvolvedObject.Name != about
	})
}

// AwaitEvent waits for an event about an object, with this reason and with text in its message.
func (n *Node) AwaitEvent(about, reason, text string) (found *v1.Event) {
	n.t.Helper()
	what := fmt.Sprintf("an event %s about %s that says %q", reason, about, text)
	Await(n, "/api/v1/events", what, func(events []*v1.Event) bool {
		for _, e := range events {
			if e.InvolvedObject.Name == about && e.Reason == reason && strings.Contains(e.Message, text) {
				found = e
			}
		}
		return found != nil
	})
	return found
}
