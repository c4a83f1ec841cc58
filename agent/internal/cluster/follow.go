package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	firstRetry  = 100 * time.Millisecond
	lastRetry   = 5 * time.Second
	listTimeout = time.Minute
)

// observer hears of a collection's objects, in one goroutine.
type observer[T any] struct {
	// listed gets all that there is, at the start and after each interruption.
	listed  func([]*T)
	changed func(object *T, gone bool)
	// tried gets failures, and nil after each list.
	tried func(error)
}

// follow lists and watches the objects that a field selector picks, until ctx ends. A list always has the API server's
// latest state, never a cache's: an old one would bring deleted pods back.
func (c collection[T]) follow(ctx context.Context, selector string, o observer[T]) {
	type list struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []*T            `json:"items"`
	}
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		all, err := answerWithin[list](ctx, c.request(http.MethodGet).Param("fieldSelector", selector), listTimeout)
		if err == nil {
			o.listed(all.Items)
			o.tried(nil)
			began := time.Now()
			if err = c.watch(ctx, selector, all.Metadata.ResourceVersion, o.changed); time.Since(began) > lastRetry {
				pause, err = firstRetry, nil // the next list tells whether anything is wrong
			}
		}
		if err != nil && ctx.Err() == nil {
			o.tried(err)
		}
		if !sleep(ctx, wait.Jitter(pause, 0.5)) {
			return
		}
	}
}

// watch returns when the API server ends the watch, as it does about once an hour.
func (c collection[T]) watch(ctx context.Context, selector, version string, changed func(*T, bool)) error {
	stream, err := c.request(http.MethodGet).
		Param("fieldSelector", selector).Param("resourceVersion", version).Param("watch", "true").Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) || event.Type == watch.Error {
			return nil
		} else if err != nil {
			return err
		}
		object := new(T)
		if err := json.Unmarshal(event.Object, object); err != nil {
			return err
		}
		changed(object, event.Type == watch.Deleted)
	}
}

// followOne follows a single object, which is all that the Node authorizer allows of most kinds. seen gets nil while there is none.
func (c collection[T]) followOne(ctx context.Context, name string, seen func(*T), tried func(error)) {
	c.follow(ctx, "metadata.name="+name, observer[T]{
		listed: func(objects []*T) { seen(append(objects, nil)[0]) },
		changed: func(object *T, gone bool) {
			if gone {
				object = nil
			}
			seen(object)
		},
		tried: tried,
	})
}

// outages logs the first of a series of failures, and their end. It logs the first refusal too, which waiting will not
// mend and which often follows a cut. It is for one goroutine.
func outages(log *slog.Logger, doing string) (tried func(error)) {
	var failing, wasRefused bool
	return func(err error) {
		switch {
		case errors.Is(err, context.Canceled), errors.Is(err, net.ErrClosed): // the node has hung up itself
			return
		case err != nil && !failing, refused(err) && !wasRefused:
			log.Warn("Cannot "+doing+"; trying again", "error", err)
		case err == nil && failing:
			log.Info("Can " + doing + " again")
		}
		failing, wasRefused = err != nil, err != nil && (wasRefused || refused(err))
	}
}

// sleep says whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
