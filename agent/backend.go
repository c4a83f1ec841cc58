package agent

import (
	"context"
	"errors"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/agent/internal/pod"
)

// backend is what the API needs beside the store.
type backend struct {
	*pod.Manager
	parts *parts
}

func (b backend) DeletePod(namespace, name string, graceSeconds *int64) error {
	return b.parts.workloads.DeletePod(namespace, name, graceSeconds)
}

func (b backend) DeleteJob(job *batchv1.Job) error { return b.parts.workloads.DeleteJob(job) }

func (b backend) DeleteClaim(namespace, name string) error {
	return b.parts.volumes.DeleteClaim(namespace, name)
}

func (b backend) Edit(change func(*v1.Node) error) error { return b.Node.Edit(change) }

func (b backend) Usage(ctx context.Context) (*statsv1alpha1.Summary, error) {
	return b.parts.usage.Summary(ctx)
}

func (b backend) StorageFault() error { return b.Node.StorageFault() }

func (b backend) Ready() error {
	select {
	case <-b.Started():
		return nil
	default:
		return errors.New("the manifests are still being read")
	}
}
