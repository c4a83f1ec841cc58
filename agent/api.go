package agent

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/minilet/minilet/agent/internal/api"
	"github.com/minilet/minilet/agent/internal/pod"
)

func (p *parts) addAPI(source *directorySource) error {
	p.routes.Handle("/", api.NewHandler(api.Config{Store: p.store, Node: backend{p.pods, source}, Version: Version(), Log: p.log}))
	p.tasks = append(p.tasks, func(ctx context.Context) error { return api.Serve(ctx, p.socket, p.routes) })
	return nil
}

// backend is what the API needs beside the store.
type backend struct {
	*pod.Manager
	source *directorySource
}

func (b backend) DeleteClaim(namespace, name string) error {
	if !b.source.complete.Load() {
		return apierrors.NewServiceUnavailable("the manifest directory has not been read, and may still declare this claim; see `minilet get manifests`")
	}
	return b.source.volumes.DeleteClaim(namespace, name)
}

func (b backend) Ready() error {
	select {
	case <-b.source.read:
		return nil
	default:
		return errors.New("the manifests are still being read")
	}
}
