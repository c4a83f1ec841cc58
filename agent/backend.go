package agent

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	statsv1alpha1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/pod"
	"github.com/minilet/minilet/agent/internal/source/request"
	"github.com/minilet/minilet/runtime/images"
)

// backend is what the API needs beside the store.
type backend struct {
	*pod.Manager
	parts *parts
}

func (b backend) Overrides() map[*kinds.Kind]request.Override {
	overrides := b.parts.workloads.Overrides()
	overrides[kinds.For[*v1.PersistentVolumeClaim]()] = request.Override{Delete: b.Volumes.ServeDeletion}
	return overrides
}

func (b backend) Usage(ctx context.Context) (*statsv1alpha1.Summary, error) {
	return b.parts.usage.Summary(ctx)
}

func (b backend) ListImages(ctx context.Context) ([]images.Summary, error) {
	return b.parts.images.List(ctx)
}

func (b backend) Ready() error {
	select {
	case <-b.Started():
		return nil
	default:
		return errors.New("the manifests are still being read")
	}
}

func (b backend) Edit(change func(*v1.Node) error) error { return b.Node.Edit(change) }

func (b backend) StorageFault() error { return b.Node.StorageFault() }

func (b backend) CheckWrite(_ context.Context, old, object kinds.Object) error {
	return b.Node.CheckWrite(old, object)
}
