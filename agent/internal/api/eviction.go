package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/auth"
	"github.com/minilet/minilet/agent/internal/disruption"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

var evictionKind = policyv1.SchemeGroupVersion.WithKind("Eviction")

// evictor serves pods/eviction.
type evictor struct {
	pods    *store.Table[*v1.Pod]
	budgets *disruption.Budgets
	node    Node
}

func (e evictor) serve(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	var eviction policyv1.Eviction
	if err := decode(body, evictionKind, &eviction); err != nil {
		return badRequest("invalid eviction: %v", err)
	}
	if eviction.Name != pod.Name {
		return badRequest("name in URL does not match name in Eviction object")
	}
	options := cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{})
	if err := request.CheckPreconditions(options.Preconditions, pod); err != nil {
		return apierrors.NewConflict(v1.Resource("pods"), pod.Name, err)
	}
	evict := func() error { return e.evict(r.Context(), pod, request.GraceSeconds(options)) }
	dryRun := len(options.DryRun) > 0 || r.URL.Query().Has("dryRun")
	// Elsewhere a drain gets past a budget by deleting pods. Here that would lose those that an eviction brings back.
	switch ignoresBudgets := r.URL.Query().Get("ignoreBudgets") == "true"; {
	case ignoresBudgets && !auth.IsAdmin(r.Context()):
		err = apierrors.NewForbidden(v1.Resource("pods"), pod.Name, errors.New("only the administrator may ignore disruption budgets"))
	case !ignoresBudgets && dryRun:
		err = e.budgets.Check(pod)
	case !ignoresBudgets:
		err = e.budgets.Spend(pod, evict)
	case !dryRun:
		err = evict()
	}
	if err != nil {
		return err
	}
	respond(w, http.StatusCreated, metav1.Status{TypeMeta: discoveryType("Status"), Status: metav1.StatusSuccess, Code: http.StatusCreated})
	return nil
}

// evict succeeds only for a pod whose UID will go, since that is what a drain then waits for. For one that stays, it
// waits in the drain's place, and gives the only other answer that a drain takes for done.
func (e evictor) evict(ctx context.Context, pod *v1.Pod, graceSeconds *int64) error {
	if stays, err := e.node.EvictPod(ctx, pod, graceSeconds); err != nil || !stays {
		return err
	}
	if err := e.awaitEnd(ctx, pod); err != nil {
		return err
	}
	return failure(http.StatusNotFound, metav1.StatusReasonNotFound,
		fmt.Sprintf("pod %q has ended and will not run again; it stays listed for its status and logs", pod.Name))
}

func (e evictor) awaitEnd(ctx context.Context, pod *v1.Pod) error {
	errChanged := errors.New("changed")
	for ctx.Err() == nil {
		_, version := e.pods.Snapshot(pod.Namespace)
		now, ok := e.pods.Get(pod.Namespace, pod.Name)
		if !ok || now.UID != pod.UID || store.Finished(now) {
			return nil
		}
		// However the watch ends, it is time to look again.
		_ = e.pods.Watch(ctx, version, func(change store.Change[*v1.Pod]) error {
			if change.Object.UID == pod.UID {
				return errChanged
			}
			return nil
		})
	}
	return ctx.Err()
}
