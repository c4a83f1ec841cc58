package auth

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

type podKey struct{}

// ForPod marks a request as let in for one pod. A later pod of that name may take other rights, as a joined cluster's does.
func ForPod(ctx context.Context, uid types.UID) context.Context {
	return context.WithValue(ctx, podKey{}, uid)
}

// IsForPod is false if a request was let in for another pod, or when there was none of the name.
func IsForPod(ctx context.Context, pod *v1.Pod) bool {
	uid, marked := ctx.Value(podKey{}).(types.UID)
	return !marked || uid == pod.UID
}

// markPod is ForPod, with the pod that a request names now. It comes before the authorization, so that a pod that is
// still there afterwards is the one that was judged.
func (a *Access) markPod(ctx context.Context, request Request) context.Context {
	if !request.isAboutPods() || request.Subresource == "" {
		return ctx
	}
	var uid types.UID
	if pod, ok := a.store.Pods.Get(request.Namespace, request.Name); ok {
		uid = pod.UID
	}
	return ForPod(ctx, uid)
}
