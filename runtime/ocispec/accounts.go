package ocispec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/minilet/minilet/runtime/internal/failure"
)

const maxAccountFileBytes = 4 << 20

// Accounts are an image's /etc/passwd and /etc/group.
type Accounts struct {
	users  []user.User
	groups []user.Group
}

// resolve turns a user and a group, each a name or a number, into IDs. With no group it takes the
// user's own. The additional groups are those that list the user as a member.
func (a Accounts) resolve(userName, groupName string) (specs.User, error) {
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

func (a Accounts) findUser(name string) (user.User, error) {
	if uid, numeric := parseID(name); numeric {
		return a.userByID(uid), nil
	}
	if i := slices.IndexFunc(a.users, func(u user.User) bool { return u.Name == name }); i >= 0 {
		return a.users[i], nil
	}
	return user.User{}, fmt.Errorf("its user %q is not in its /etc/passwd: set runAsUser", name)
}

// userByID returns, for an ID that the image does not know, a nameless user in group 0.
func (a Accounts) userByID(uid int) user.User {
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

// ReadAccounts reads those of the image that is mounted at root.
func ReadAccounts(root string) (Accounts, error) {
	users, err := parseImageFile(root, "/etc/passwd", user.ParsePasswdFile)
	if err != nil {
		return Accounts{}, err
	}
	groups, err := parseImageFile(root, "/etc/group", user.ParseGroupFile)
	return Accounts{users, groups}, err
}

// parseImageFile follows symlinks only within the image, and opens nothing but a regular file of a
// sane size. A missing file has no entries.
func parseImageFile[T any](root, name string, parse func(path string) ([]T, error)) ([]T, error) {
	path, err := securejoin.SecureJoin(root, name)
	if err != nil {
		return nil, failure.Classify(failure.ErrConfig, err)
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxAccountFileBytes:
		return nil, failure.Configf("its %s is not a regular file of at most %d MiB", name, maxAccountFileBytes>>20)
	}
	return parse(path)
}
