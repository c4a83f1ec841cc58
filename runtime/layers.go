package runtime

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/runtime/rpc"
)

// Layer is what one run of a container has written over its image, in the image's VOLUMEs too.
type Layer struct {
	Container     string
	Bytes, Inodes int64
}

// WritableLayers measures the layers of a pod, for which containerd visits every file in them.
func (r *Runtime) WritableLayers(ctx context.Context, uid types.UID) ([]Layer, error) {
	records, err := r.client.ContainerService().List(ctx, fmt.Sprintf("labels.%q==%q", labelPodUID, uid))
	if err != nil {
		return nil, fmt.Errorf("list the pod's containers: %w", err)
	}
	var layers []Layer
	for _, record := range records {
		if record.SnapshotKey == "" {
			continue
		}
		name := record.Labels[labelContainerName]
		usage, err := r.client.SnapshotService(record.Snapshotter).Usage(ctx, record.SnapshotKey)
		if rpc.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("measure the writable layer of container %s: %w", name, err)
		}
		volumes, err := r.imageVolumes.usage(ctx, record)
		if err != nil {
			return nil, fmt.Errorf("measure the image's volumes in container %s: %w", name, err)
		}
		usage.Add(volumes)
		layers = append(layers, Layer{name, usage.Size, usage.Inodes})
	}
	return layers, nil
}
