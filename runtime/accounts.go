package runtime

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/containerd/containerd/v2/core/mount"
	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/singleflight"
)

const (
	maxAccountFileBytes = 4 << 20
	maxCachedAccounts   = 256 // images
)

// accounts are an image's /etc/passwd and /etc/group.
type accounts struct {
	users  []user.User
	groups []user.Group
}

// resolve turns a user and a group, each a name or a number, into IDs. With no group it takes the
// user's own. The additional groups are those that list the user as a member.
func (a accounts) resolve(userName, groupName string) (specs.User, error) {
	account, err := a.findUser(userName)
	if err != nil {
		return specs.User{}, err
	}
	resolved := specs.User{UID: uint32(account.Uid), GID: uint32(account.Gid)}
	for _, group := range a.groups {
		if account.Name != "" && slices.Contains(group.List, account.Name) {
			resolved.AdditionalGids = append(resolved.AdditionalGids, uint32(group.Gid))
		}
	}
	if gid, numeric := parseID(groupName); numeric {
		resolved.GID = uint32(gid)
	} else if groupName != "" {
		i := slices.IndexFunc(a.groups, func(g user.Group) bool { return g.Name == groupName })
		if i < 0 {
			return specs.User{}, fmt.Errorf("its group %q is not in its /etc/group: set runAsGroup", groupName)
		}
		resolved.GID = uint32(a.groups[i].Gid)
	}
	return resolved, nil
}

func (a accounts) findUser(name string) (user.User, error) {
	if uid, numeric := parseID(name); numeric {
		return a.userByID(uid), nil
	}
	if i := slices.IndexFunc(a.users, func(u user.User) bool { return u.Name == name }); i >= 0 {
		return a.users[i], nil
	}
	return user.User{}, fmt.Errorf("its user %q is not in its /etc/passwd: set runAsUser", name)
}

// userByID returns, for an ID that the image does not know, a nameless user in group 0.
func (a accounts) userByID(uid int) user.User {
	if i := slices.IndexFunc(a.users, func(u user.User) bool { return u.Uid == uid }); i >= 0 {
		return a.users[i]
	}
	return user.User{Uid: uid}
}

// parseID refuses what lies beyond Kubernetes' range: 2^32 would wrap round to root.
func parseID(s string) (id int, ok bool) {
	n, err := strconv.ParseUint(s, 10, 31)
	return int(n), err == nil
}

// accountCache spares all but an image's first container the mounting of that image.
type accountCache struct {
	reads   singleflight.Group
	mu      sync.Mutex
	byChain map[string]accounts
}

func (c *accountCache) get(chainID string) (accounts, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, ok := c.byChain[chainID]
	return found, ok
}

func (c *accountCache) put(chainID string, found accounts) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byChain == nil || len(c.byChain) == maxCachedAccounts {
		c.byChain = map[string]accounts{}
	}
	c.byChain[chainID] = found
}

func (r *Runtime) imageAccounts(ctx context.Context, image *Image) (accounts, error) {
	found, err, _ := r.accounts.reads.Do(image.chainID, func() (any, error) {
		if found, ok := r.accounts.get(image.chainID); ok {
			return found, nil
		}
		// Other pods may be waiting for the same answer.
		found, err := r.readImageAccounts(context.WithoutCancel(ctx), image.chainID)
		if err == nil {
			r.accounts.put(image.chainID, found)
		}
		return found, err
	})
	if err != nil {
		return accounts{}, fmt.Errorf("read the users of image %s: %w", image.Name, err)
	}
	return found.(accounts), nil
}

func (r *Runtime) readImageAccounts(ctx context.Context, chainID string) (accounts, error) {
	// Nothing refers to the view, so containerd collects one that a crash leaves behind.
	snapshots, key := r.client.SnapshotService(r.cfg.Snapshotter), "accounts-"+rand.Text()
	view, err := snapshots.View(ctx, key, chainID)
	if err != nil {
		return accounts{}, err
	}
	var found accounts
	err = mount.WithReadonlyTempMount(ctx, view, func(root string) (err error) {
		found, err = readAccounts(root)
		return err
	})
	return found, errors.Join(err, ignoreNotFound(snapshots.Remove(ctx, key)))
}

func readAccounts(root string) (accounts, error) {
	users, err := parseImageFile(root, "/etc/passwd", user.ParsePasswdFile)
	if err != nil {
		return accounts{}, err
	}
	groups, err := parseImageFile(root, "/etc/group", user.ParseGroupFile)
	return accounts{users, groups}, err
}

// parseImageFile follows symlinks only within the image, and opens nothing but a regular file of a
// sane size. A missing file has no entries.
func parseImageFile[T any](root, name string, parse func(path string) ([]T, error)) ([]T, error) {
	path, err := securejoin.SecureJoin(root, name)
	if err != nil {
		return nil, classified{ErrConfig, err}
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxAccountFileBytes:
		return nil, configErrorf("its %s is not a regular file of at most %d MiB", name, maxAccountFileBytes>>20)
	}
	return parse(path)
}
