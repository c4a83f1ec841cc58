package runtime

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sync/singleflight"

	"github.com/minilet/minilet/runtime/images"
	"github.com/minilet/minilet/runtime/ocispec"
	"github.com/minilet/minilet/runtime/rpc"
)

const maxCachedAccounts = 256 // images

// accountCache spares all but an image's first container the mounting of that image.
type accountCache struct {
	client      *containerd.Client
	snapshotter string

	reads   singleflight.Group
	mu      sync.Mutex
	byChain map[string]ocispec.Accounts
}

func (c *accountCache) get(chainID string) (ocispec.Accounts, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, ok := c.byChain[chainID]
	return found, ok
}

func (c *accountCache) put(chainID string, found ocispec.Accounts) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byChain == nil || len(c.byChain) == maxCachedAccounts {
		c.byChain = map[string]ocispec.Accounts{}
	}
	c.byChain[chainID] = found
}

func (c *accountCache) of(ctx context.Context, image *images.Image) (ocispec.Accounts, error) {
	found, err, _ := c.reads.Do(image.ChainID, func() (any, error) {
		if found, ok := c.get(image.ChainID); ok {
			return found, nil
		}
		// Other pods may be waiting for the same answer.
		found, err := c.read(context.WithoutCancel(ctx), image.ChainID)
		if err == nil {
			c.put(image.ChainID, found)
		}
		return found, err
	})
	if err != nil {
		return ocispec.Accounts{}, fmt.Errorf("read the users of image %s: %w", image.Name, err)
	}
	return found.(ocispec.Accounts), nil
}

func (c *accountCache) read(ctx context.Context, chainID string) (ocispec.Accounts, error) {
	// Nothing refers to the view, so containerd collects one that a crash leaves behind.
	snapshots, key := c.client.SnapshotService(c.snapshotter), "accounts-"+rand.Text()
	view, err := snapshots.View(ctx, key, chainID)
	if err != nil {
		return ocispec.Accounts{}, err
	}
	var found ocispec.Accounts
	err = mount.WithReadonlyTempMount(ctx, view, func(root string) (err error) {
		found, err = ocispec.ReadAccounts(root)
		return err
	})
	return found, errors.Join(err, rpc.IgnoreNotFound(snapshots.Remove(ctx, key)))
}
