package cluster

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestInterruptedWatchIsFollowedByAListOfTheLatestState(t *testing.T) {
	var lists atomic.Int32
	api, _ := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
		const pod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"web","resourceVersion":"8"}}`
		switch query := r.URL.Query(); {
		case query.Get("fieldSelector") != "spec.nodeName=box", query.Has("watch") != (query.Get("resourceVersion") == "7"):
			t.Errorf("asked for %s", r.URL)
		case query.Has("watch"):
			fmt.Fprintf(w, `{"type":"MODIFIED","object":%s}{"type":"DELETED","object":%[1]s}`, pod)
		case query.Has("resourceVersion"):
			t.Errorf("a cache may answer %s", r.URL)
		case lists.Add(1) == 2:
			w.WriteHeader(http.StatusForbidden)
		default:
			fmt.Fprintf(w, `{"apiVersion":"v1","kind":"PodList","metadata":{"resourceVersion":"7"},"items":[%s]}`, pod)
		}
	})
	want := []string{"listed web", "refused: false", "web gone: false", "web gone: true", "refused: true", "listed web", "refused: false"}
	var heard []string
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	hear := func(what ...any) {
		if heard = append(heard, fmt.Sprint(what...)); len(heard) == len(want) {
			stop()
		}
	}
	pods.in(api, "").follow(ctx, "spec.nodeName=box", observer[*v1.Pod]{
		listed:  func(all []*v1.Pod) { hear("listed ", all[0].Name) },
		changed: func(pod *v1.Pod, gone bool) { hear(pod.Name, " gone: ", gone) },
		tried:   func(err error) { hear("refused: ", refused(err)) },
	})
	if !slices.Equal(heard, want) {
		t.Errorf("heard %q, want %q", heard, want)
	}
}
