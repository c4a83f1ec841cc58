package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/runtime/internal/registry"
)

const (
	progressInterval = time.Second
	// stallTimeout leaves time to get past dead mirrors, each of which takes 30 s to give up on.
	stallTimeout = 2 * time.Minute
)

var errStalled = errors.New("the download has stalled")

// Progress counts the bytes of a pull. Total grows while the image's manifests are being read.
type Progress struct{ Done, Total int64 }

// A pull is shared only by those who bring the same credentials, or one pod would ride on another's.
type pullKey struct {
	name        string
	credentials registry.Fingerprint
}

type pull struct {
	cancel  context.CancelFunc
	waiters int // guarded by imageCache.mu
	meter   pullMeter

	done  chan struct{}
	image *Image
	err   error
}

// Pull asks the registry for an image, fetches what the node lacks and unpacks it. It tries the
// credentials of secrets in order, then those of Docker's config. progress, which may be nil, is called
// about once a second, from the caller's goroutine. A download that stands still for two minutes fails.
func (r *Runtime) Pull(ctx context.Context, ref string, secrets []*v1.Secret, progress func(Progress)) (*Image, error) {
	name, err := parseImageName(ref)
	if err != nil {
		return nil, err
	}
	keyring := registry.NewKeyring(secrets, r.cfg.DockerConfig)
	p, leave := r.joinPull(name, keyring)
	defer leave()
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("pull %s: %w", name, ctx.Err())
		case <-p.done:
			if p.err != nil {
				return nil, fmt.Errorf("pull %s: %w", name, keyring.Explain(p.err))
			}
			return p.image, nil
		case <-ticker.C:
			if progress != nil {
				progress(p.meter.progress())
			}
		}
	}
}

// joinPull starts a pull unless its twin is under way. It is cancelled when the last waiter leaves.
func (r *Runtime) joinPull(name reference.Named, keyring *registry.Keyring) (_ *pull, leave func()) {
	cache, key := r.images, pullKey{name.String(), keyring.Fingerprint()}
	cache.mu.Lock()
	defer cache.mu.Unlock()
	p := cache.pulls[key]
	forget := func() {
		if cache.pulls[key] == p {
			delete(cache.pulls, key)
		}
	}
	if p == nil {
		ctx, cancel := context.WithCancel(cache.lifetime)
		p = &pull{cancel: cancel, done: make(chan struct{})}
		p.meter.blobs = map[digest.Digest]Progress{}
		cache.pulls[key] = p
		go func() {
			p.image, p.err = r.pullWithEachLogin(ctx, name, keyring, &p.meter)
			cache.mu.Lock()
			defer cache.mu.Unlock()
			forget()
			close(p.done)
		}()
	}
	p.waiters++
	return p, func() {
		cache.mu.Lock()
		defer cache.mu.Unlock()
		if p.waiters--; p.waiters == 0 {
			forget()
			p.cancel()
		}
	}
}

func (r *Runtime) pullWithEachLogin(ctx context.Context, name reference.Named, keyring *registry.Keyring, meter *pullMeter) (*Image, error) {
	var failures error
	for _, login := range keyring.Logins(name) {
		record, err := r.download(ctx, name, keyring.Resolver(name, login, r.cfg.RegistryHostsDir), meter)
		if err == nil {
			if record != nil { // Also where the snapshots exist: this is what ties them to the image.
				if err := r.unpack(ctx, *record); err != nil {
					return nil, fmt.Errorf("unpack with snapshotter %s: %w", r.cfg.Snapshotter, err)
				}
			}
			return r.localImage(ctx, name)
		}
		if err = login.Blame(err); failures != nil {
			err = fmt.Errorf("%w; %w", failures, err)
		}
		if failures = err; errors.Is(err, errStalled) || ctx.Err() != nil {
			break
		}
	}
	return nil, failures
}

// download returns no record if the node has the image already, which then costs one request and no write.
func (r *Runtime) download(ctx context.Context, name reference.Named, resolver remotes.Resolver, meter *pullMeter) (*images.Image, error) {
	current, _ := r.localImage(ctx, name) // Whatever is wrong with it, the pull mends or reports.
	ctx, prefix := withIngestPrefix(ctx, name)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go r.watchDownload(ctx, prefix, meter, stop)
	explain := func(err error) error {
		if cause := context.Cause(ctx); errors.Is(cause, errStalled) {
			return cause
		}
		return err
	}

	if current != nil {
		_, target, err := resolver.Resolve(ctx, name.String())
		if err != nil || strings.HasSuffix(current.ID, "@"+target.Digest.String()) {
			return nil, explain(err)
		}
	}
	leased, lease, err := r.leaseWork(ctx, leases.WithLabel(downloadLabel, name.String()))
	if err != nil {
		return nil, explain(err)
	}
	image, err := r.client.Pull(leased, name.String(), containerd.WithResolver(resolver), containerd.WithImageHandlerWrapper(meter.wrap))
	if err == nil || errdefs.IsFailedPrecondition(err) { // Bytes that miss their digest would fail the next try too.
		lease.release(ctx)
	} else {
		lease.suspend(ctx)
	}
	if err != nil {
		return nil, explain(err)
	}
	return new(image.Metadata()), nil
}

// withIngestPrefix gives a repository partial downloads of its own. containerd lets one writer at a time
// have each, so a hung pull would otherwise block every image that shares a layer with it.
func withIngestPrefix(ctx context.Context, name reference.Named) (context.Context, string) {
	prefix := "pull:" + name.Name() + ":"
	for _, mediaType := range []string{
		ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest, ocispec.MediaTypeImageConfig,
		ocispec.MediaTypeImageLayer, ocispec.MediaTypeImageLayerGzip, ocispec.MediaTypeImageLayerZstd,
		images.MediaTypeDockerSchema2ManifestList, images.MediaTypeDockerSchema2Manifest, images.MediaTypeDockerSchema2Config,
		images.MediaTypeDockerSchema2Layer, images.MediaTypeDockerSchema2LayerGzip, images.MediaTypeDockerSchema2LayerZstd,
	} {
		ctx = remotes.WithMediaTypeKeyPrefix(ctx, mediaType, prefix)
	}
	return ctx, prefix
}

// watchDownload reads the progress from containerd, which also sees a layer that another pull of the
// repository is fetching for both, and stops a download that stands still.
func (r *Runtime) watchDownload(ctx context.Context, prefix string, meter *pullMeter, stop context.CancelCauseFunc) {
	ticker := time.NewTicker(progressInterval / 2)
	defer ticker.Stop()
	last, movedAt := meter.progress(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		ingests, _ := r.ingests(ctx, prefix) // If containerd is gone, the download fails by itself.
		meter.observe(ingests)
		if now := meter.progress(); now != last {
			last, movedAt = now, time.Now()
		} else if time.Since(movedAt) > r.images.stallTimeout {
			stop(fmt.Errorf("%w: nothing came for %s, at %d of %d bytes", errStalled, r.images.stallTimeout, now.Done, now.Total))
		}
	}
}

// ingests lists the partly written blobs whose reference begins with prefix.
func (r *Runtime) ingests(ctx context.Context, prefix string) ([]content.Status, error) {
	all, err := r.client.ContentStore().ListStatuses(ctx)
	return slices.DeleteFunc(all, func(s content.Status) bool { return !strings.HasPrefix(s.Ref, prefix) }), err
}

func (r *Runtime) abortIngests(ctx context.Context, prefix string) error {
	ingests, err := r.ingests(ctx, prefix)
	for _, ingest := range ingests {
		if err := r.client.ContentStore().Abort(ctx, ingest.Ref); ignoreNotFound(err) != nil {
			return err
		}
	}
	return err
}

// A pullMeter knows the blobs that a pull needs, and how much of each is there.
type pullMeter struct {
	mu    sync.Mutex
	blobs map[digest.Digest]Progress
}

// wrap counts in each blob that fetch has completed, and the blobs that it names.
func (m *pullMeter) wrap(fetch images.Handler) images.Handler {
	return images.HandlerFunc(func(ctx context.Context, blob ocispec.Descriptor) ([]ocispec.Descriptor, error) {
		children, err := fetch.Handle(ctx, blob)
		if err != nil {
			return children, err
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.blobs[blob.Digest] = Progress{blob.Size, blob.Size}
		for _, child := range children {
			m.blobs[child.Digest] = Progress{m.blobs[child.Digest].Done, child.Size}
		}
		return children, nil
	})
}

func (m *pullMeter) observe(ingests []content.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, blob := range m.blobs {
		for _, ingest := range ingests {
			if blob.Done < blob.Total && strings.HasSuffix(ingest.Ref, id.String()) {
				m.blobs[id] = Progress{ingest.Offset, blob.Total}
			}
		}
	}
}

func (m *pullMeter) progress() (sum Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, blob := range m.blobs {
		sum.Done += blob.Done
		sum.Total += blob.Total
	}
	return sum
}
