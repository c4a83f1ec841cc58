package volume

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	// unchanged is chown's word for an owner or group that is not to be set.
	unchanged = -1

	// What fsGroup adds to modes. With setgid, new files get the group too.
	groupFileBits     = 0o660
	groupReadOnlyBits = 0o440
	groupDirBits      = unix.S_ISGID | 0o770

	// Each level holds a descriptor. No path that a program can name goes deeper.
	maxOwnedDepth = unix.PathMax / 2
)

func fsGroup(pod *v1.Pod) int {
	if pod.Spec.SecurityContext == nil {
		return unchanged
	}
	return int(ptr.Deref(pod.Spec.SecurityContext.FSGroup, unchanged))
}

func setAccess(path string, mode uint32, group int) error {
	if err := os.Chown(path, unchanged, group); err != nil {
		return err
	}
	return os.NewSyscallError("chmod", unix.Chmod(path, mode))
}

// giveToGroup applies a pod's fsGroup to all that is in dir. Other pods may be changing it meanwhile, so it goes by
// descriptors, and stops at symlinks and mounts.
func giveToGroup(dir string, security *v1.PodSecurityContext) error {
	group := int(*security.FSGroup)
	var stat unix.Stat_t
	if ptr.Deref(security.FSGroupChangePolicy, v1.FSGroupChangeAlways) == v1.FSGroupChangeOnRootMismatch &&
		unix.Stat(dir, &stat) == nil && int(stat.Gid) == group && stat.Mode&groupDirBits == groupDirBits {
		return nil
	}
	// The dot follows a symlink at dir itself, by which the host's owner may have moved the data.
	if err := giveEntry(unix.AT_FDCWD, dir+"/.", group, 0); err != nil {
		return fmt.Errorf("applying fsGroup to %s: %w", dir, err)
	}
	return nil
}

func giveEntry(parent int, name string, group, depth int) error {
	if depth > maxOwnedDepth {
		return fmt.Errorf("folders are nested more than %d deep", maxOwnedDepth)
	}
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_MODE|unix.STATX_GID, &stat); err != nil {
		return err
	}
	kind, mode, bits := stat.Mode&unix.S_IFMT, uint32(stat.Mode&^unix.S_IFMT), uint32(groupFileBits)
	if kind == unix.S_IFLNK || depth > 0 && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return nil
	}
	// A folder is changed after its content, so that OnRootMismatch does not take an interrupted run for a whole one.
	if kind == unix.S_IFDIR {
		bits = groupDirBits
		entries, err := os.ReadDir(descriptorPath(fd))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := giveEntry(fd, entry.Name(), group, depth+1); err != nil {
				return err
			}
		}
	}
	if int(stat.Gid) == group && mode&bits == bits {
		return nil
	}
	return setAccess(descriptorPath(fd), mode|bits, group)
}

// descriptorPath names exactly the file that a descriptor has open, whatever has happened to its path since.
func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
