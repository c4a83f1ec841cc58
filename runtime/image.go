package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/singleflight"
)

var (
	// ErrNoImage means that the image is not on the node, or not all of it. A pull may bring it.
	ErrNoImage = errors.New("image is not on this node")
	// ErrImageName means that a reference is malformed, so that no retry can help.
	ErrImageName = errors.New("invalid image name")
)

// Image is an image on the node, unpacked and ready to run.
type Image struct {
	Name string // the normalised reference
	ID   string // repository@digest, for status.imageID

	config  ocispec.ImageConfig
	chainID string // the key of its topmost snapshot
}

// imageCache remembers what is costly to learn about an image and cannot change: what its digest
// stands for. Which digest a name has, and whether it is unpacked, containerd is asked each time.
// It also owns the pulls and imports, which outlive the calls that start them.
type imageCache struct {
	lifetime     context.Context // Shared work ends with the Runtime, not with a caller.
	cancel       context.CancelFunc
	stallTimeout time.Duration
	unpacks      singleflight.Group
	watchers     sync.WaitGroup
	working      sync.Map // the IDs of the leases in use

	mu       sync.Mutex
	byName   map[string]imageContent
	pulls    map[pullKey]*pull
	archives *archiveWatcher
}

type imageContent struct {
	target  digest.Digest
	config  ocispec.ImageConfig
	chainID string
}

func newImageCache() *imageCache {
	// containerd's client logs, in a format of its own, the failures that it also returns.
	log.L.Logger.SetOutput(io.Discard)
	c := &imageCache{stallTimeout: stallTimeout, byName: map[string]imageContent{}, pulls: map[pullKey]*pull{}}
	c.lifetime, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *imageCache) close() {
	c.cancel()
	c.watchers.Wait()
}

// Image returns an image that is on the node, and unpacks it if need be. Before it answers ErrNoImage
// it lets the archive directory be read, and waits for the imports from there.
func (r *Runtime) Image(ctx context.Context, ref string) (*Image, error) {
	name, err := parseImageName(ref)
	if err != nil {
		return nil, err
	}
	image, err := r.localImage(ctx, name)
	r.images.mu.Lock()
	archives := r.images.archives
	r.images.mu.Unlock()
	if !errors.Is(err, ErrNoImage) || archives == nil {
		return image, err
	}
	if err := archives.awaitScan(ctx); err != nil {
		return nil, fmt.Errorf("wait for image archives to be imported: %w", err)
	}
	return r.localImage(ctx, name)
}

// parseImageName completes a short name as Docker does. A digest wins over a tag.
func parseImageName(ref string) (reference.Named, error) {
	name, err := reference.ParseDockerRef(ref)
	if err != nil {
		return nil, fmt.Errorf("%w %q: %w", ErrImageName, ref, err)
	}
	return name, nil
}

func (r *Runtime) localImage(ctx context.Context, name reference.Named) (*Image, error) {
	record, err := r.imageRecord(ctx, name)
	if errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("%w: %s", ErrNoImage, name)
	}
	if err != nil {
		return nil, fmt.Errorf("look up image %s: %w", name, err)
	}
	content, err := r.imageContent(ctx, record)
	if err == nil {
		err = r.ensureUnpacked(ctx, record, content.chainID)
	}
	if errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("%w: %s is incomplete, or made for another platform: %w", ErrNoImage, name, err)
	}
	if err != nil {
		return nil, fmt.Errorf("unpack image %s with snapshotter %s: %w", name, r.cfg.Snapshotter, err)
	}
	return &Image{
		Name:    name.String(),
		ID:      name.Name() + "@" + content.target.String(),
		config:  content.config,
		chainID: content.chainID,
	}, nil
}

// imageRecord finds a digest also under any tag of its repository.
func (r *Runtime) imageRecord(ctx context.Context, name reference.Named) (images.Image, error) {
	record, err := r.client.ImageService().Get(ctx, name.String())
	pinned, byDigest := name.(reference.Digested)
	if !errdefs.IsNotFound(err) || !byDigest {
		return record, err
	}
	records, err := r.client.ImageService().List(ctx, "target.digest=="+pinned.Digest().String())
	if err != nil {
		return images.Image{}, err
	}
	for _, record := range records {
		if tagged, err := reference.ParseNamed(record.Name); err == nil && tagged.Name() == name.Name() {
			return record, nil
		}
	}
	return images.Image{}, errdefs.ErrNotFound
}

func (r *Runtime) imageContent(ctx context.Context, record images.Image) (imageContent, error) {
	r.images.mu.Lock()
	content := r.images.byName[record.Name]
	r.images.mu.Unlock()
	if content.target == record.Target.Digest {
		return content, nil
	}
	spec, err := containerd.NewImage(r.client, record).Spec(ctx)
	if err != nil {
		return imageContent{}, err
	}
	content = imageContent{record.Target.Digest, spec.Config, identity.ChainID(spec.RootFS.DiffIDs).String()}
	r.images.mu.Lock()
	defer r.images.mu.Unlock()
	r.images.byName[record.Name] = content
	return content, nil
}

func (r *Runtime) ensureUnpacked(ctx context.Context, record images.Image, chainID string) error {
	if chainID == "" { // An image without layers.
		return nil
	}
	if _, err := r.client.SnapshotService(r.cfg.Snapshotter).Stat(ctx, chainID); !errdefs.IsNotFound(err) {
		return err
	}
	return r.unpack(ctx, record)
}

// unpack is shared by all who want the image, and goes on if they leave.
func (r *Runtime) unpack(ctx context.Context, record images.Image) error {
	result := r.images.unpacks.DoChan(record.Target.Digest.String(), func() (any, error) {
		ctx, lease, err := r.leaseWork(r.images.lifetime)
		if err != nil {
			return nil, err
		}
		defer lease.release(ctx)
		return nil, containerd.NewImage(r.client, record).Unpack(ctx, r.cfg.Snapshotter)
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case done := <-result:
		return done.Err
	}
}

// purgeImages deletes all images and what broken-off pulls have left, and waits until their space is free.
func (r *Runtime) purgeImages(ctx context.Context) error {
	records, err := r.client.ImageService().List(ctx)
	if err != nil {
		return fmt.Errorf("list images: %w", err)
	}
	for _, record := range records {
		if err := r.client.ImageService().Delete(ctx, record.Name); ignoreNotFound(err) != nil {
			return fmt.Errorf("delete image %s: %w", record.Name, err)
		}
	}
	if err := r.abortIngests(ctx, ""); err != nil {
		return fmt.Errorf("delete partial downloads: %w", err)
	}
	if err := r.dropLeases(ctx, func(leases.Lease) bool { return true }); err != nil {
		return fmt.Errorf("free the images' content: %w", err)
	}
	if err := r.CollectGarbage(ctx); err != nil {
		return err
	}
	return forgetImports(r.cfg.StateDir)
}
