package runtime

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/types"
)

// ImageStore returns a folder on the file system that holds the images and the containers' writable layers.
func (r *Runtime) ImageStore(ctx context.Context) (string, error) {
	// Not every snapshotter says where it keeps its files.
	for _, filter := range []string{
		fmt.Sprintf("type==%q,id==%q", plugins.SnapshotPlugin, r.cfg.Snapshotter),
		fmt.Sprintf("type==%q", plugins.ContentPlugin),
	} {
		found, err := r.client.IntrospectionService().Plugins(ctx, filter)
		if err != nil {
			return "", fmt.Errorf("ask containerd where it keeps images: %w", err)
		}
		for _, plugin := range found.Plugins {
			if root := plugin.Exports["root"]; root != "" {
				return root, nil
			}
		}
	}
	return "", fmt.Errorf("containerd does not say where it keeps the images of snapshotter %s", r.cfg.Snapshotter)
}

// Layer is what one run of a container has written over its image.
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
		if ignoreNotFound(err) != nil {
			return nil, fmt.Errorf("measure the writable layer of container %s: %w", name, err)
		}
		layers = append(layers, Layer{name, usage.Size, usage.Inodes})
	}
	return layers, nil
}

// SpareImages lists, oldest first, the images that came from a registry before a given time and that none of the
// references in wanted names. An imported image is never among them, since nothing might bring it back.
func (r *Runtime) SpareImages(ctx context.Context, wanted []string, before time.Time) ([]string, error) {
	records, err := r.client.ImageService().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	kept := map[string]bool{} // names and digests
	for _, ref := range wanted {
		name, err := parseImageName(ref)
		if err != nil {
			continue // It names no image.
		}
		kept[name.String()] = true
		if pinned, ok := name.(reference.Digested); ok {
			kept[pinned.Digest().String()] = true
		}
	}
	slices.SortFunc(records, func(a, b images.Image) int {
		return cmp.Or(a.UpdatedAt.Compare(b.UpdatedAt), cmp.Compare(a.Name, b.Name))
	})
	var spare []string
	for _, record := range records {
		if !kept[record.Name] && !kept[record.Target.Digest.String()] && record.UpdatedAt.Before(before) && r.wasPulled(ctx, record) {
			spare = append(spare, record.Name)
		}
	}
	return spare, nil
}

// wasPulled looks for the note that a pull leaves on the content, which an image that came by `ctr images import` lacks.
func (r *Runtime) wasPulled(ctx context.Context, record images.Image) bool {
	if record.Labels[importedLabel] != "" {
		return false
	}
	content, _ := r.client.ContentStore().Info(ctx, record.Target.Digest) // In doubt, the image stays.
	for label := range content.Labels {
		if strings.HasPrefix(label, labels.LabelDistributionSource) {
			return true
		}
	}
	return false
}

// RemoveImage deletes an image by a name from SpareImages, and returns once its space is free.
func (r *Runtime) RemoveImage(ctx context.Context, name string) error {
	if err := r.client.ImageService().Delete(ctx, name, images.SynchronousDelete()); ignoreNotFound(err) != nil {
		return fmt.Errorf("delete image %s: %w", name, err)
	}
	r.images.mu.Lock()
	defer r.images.mu.Unlock()
	delete(r.images.byName, name)
	return nil
}
