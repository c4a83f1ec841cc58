package images

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
)

// Origin is how an image came to the node.
type Origin string

// Only a pulled image is ever removed to free space.
const (
	Pulled   Origin = "Pulled"
	Imported Origin = "Imported"
)

// Summary describes an image on the node.
type Summary struct {
	Name, Digest string
	SizeBytes    int64 // of its layers, packed and unpacked, also of those that other images share
	Origin       Origin
	Arrived      time.Time
}

// IsNamedBy says whether a pod's reference stands for the image.
func (s Summary) IsNamedBy(ref string) bool {
	name, err := parseName(ref)
	if pinned, ok := name.(reference.Digested); ok {
		return pinned.Digest().String() == s.Digest
	}
	return err == nil && name.String() == s.Name
}

// List returns the node's images, by name.
func (s *Store) List(ctx context.Context) ([]Summary, error) {
	records, err := s.client.ImageService().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	var summaries []Summary
	for _, record := range records {
		summary := Summary{Name: record.Name, Digest: record.Target.Digest.String(), Origin: Imported, Arrived: record.UpdatedAt}
		if s.wasPulled(ctx, record) {
			summary.Origin = Pulled
		}
		summary.SizeBytes, err = containerd.NewImage(s.client, record).Usage(ctx, containerd.WithSnapshotUsage())
		if err != nil && !errdefs.IsNotFound(err) { // It may have just been removed.
			return nil, fmt.Errorf("measure image %s: %w", record.Name, err)
		}
		summaries = append(summaries, summary)
	}
	slices.SortFunc(summaries, func(a, b Summary) int { return cmp.Compare(a.Name, b.Name) })
	return summaries, nil
}
