package agent

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/agent/internal/pod"
)

// backend is what the API needs beside the store.
type backend struct {
	*pod.Manager
	source *directorySource
}

// DeletePod tells the pod's workload first, if it has one.
func (b backend) DeletePod(namespace, name string, graceSeconds *int64) error {
	var dismissed bool
	pod, exists := b.Store.Pods.Get(namespace, name)
	if exists {
		var err error
		if dismissed, err = b.source.workloads.Dismiss(pod); err != nil {
			return apierrors.NewInternalError(err)
		}
	}
	if !dismissed {
		return b.Manager.DeletePod(namespace, name, graceSeconds)
	}
	// The pod is on its way out, and may have gone. All that is left to do is to hurry it.
	if now, ok := b.Store.Pods.Get(namespace, name); ok && now.UID == pod.UID && graceSeconds != nil {
		_ = b.Manager.DeletePod(namespace, name, graceSeconds)
	}
	return nil
}

func (b backend) DeleteClaim(namespace, name string) error {
	if !b.source.complete.Load() {
		return apierrors.NewServiceUnavailable("the manifest directory has not been read, and may still declare this claim; see `minilet get manifests`")
	}
	return b.source.volumes.DeleteClaim(namespace, name)
}

func (b backend) Edit(change func(*v1.Node) error) error { return b.Node.Edit(change) }

func (b backend) Usage(ctx context.Context) (*statsv1alpha1.Summary, error) {
	return b.source.usage.Summary(ctx)
}

func (b backend) Ready() error {
	select {
	case <-b.source.read:
		return nil
	default:
		return errors.New("the manifests are still being read")
	}
}
