package api

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/agent/internal/store"
)

// overrides has what is particular to the writes of pods, workloads and claims.
func overrides(cfg Config) map[*kinds.Kind]request.Override {
	node := cfg.Node
	return map[*kinds.Kind]request.Override{
		kinds.For[*v1.Pod](): {Delete: func(_ context.Context, w *request.Write, options *metav1.DeleteOptions) error {
			switch {
			case w.Entry.Source == store.API:
				return request.ErrNotHandled
			case w.DryRun:
				return nil
			}
			return node.DeletePod(w.Key.Namespace, w.Key.Name, graceSeconds(options))
		}},
		kinds.For[*v1.PersistentVolumeClaim](): {Delete: func(_ context.Context, w *request.Write, _ *metav1.DeleteOptions) error {
			if w.DryRun {
				return nil
			}
			return node.DeleteClaim(w.Key.Namespace, w.Key.Name)
		}},
		kinds.For[*batchv1.Job](): {Delete: func(_ context.Context, w *request.Write, options *metav1.DeleteOptions) error {
			switch {
			case w.Entry.Source == store.API:
				return request.ErrNotHandled
			case ptr.Deref(options.PropagationPolicy, "") == metav1.DeletePropagationOrphan:
				return badRequest("a Job's pods cannot be orphaned: no file would declare them")
			case w.DryRun:
				return nil
			}
			return node.DeleteJob(w.Served.(*batchv1.Job))
		}},
	}
}
