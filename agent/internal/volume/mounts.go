package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/runtime"
)

// Mounts are the bind mounts for one run of a container, outer ones first. The pod has been set up, and env is the
// container's resolved environment. SubPaths are looked up anew, and pinned until the next call.
func (m *Manager) Mounts(pod *v1.Pod, c *v1.Container, env []string) ([]runtime.Mount, error) {
	defer m.lock(pod.UID)()

	var mounts, written []runtime.Mount
	for i := range c.VolumeMounts {
		spec := &c.VolumeMounts[i]
		at := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == spec.Name })
		if at < 0 {
			return nil, fmt.Errorf("the pod has no volume %q", spec.Name)
		}
		volume := &pod.Spec.Volumes[at]
		mount := bindMount(m.hostDir(pod, volume), volume, spec)
		if spec.SubPath != "" || spec.SubPathExpr != "" {
			pin := filepath.Join(m.subPathDir(pod.UID), c.Name, strconv.Itoa(i))
			if err := pinSubPath(mount.Source, pin, spec, env, hasContent(volume)); err != nil {
				return nil, fmt.Errorf("volume %q: %w", spec.Name, err)
			}
			mount.Source = pin
		} else if hasContent(volume) {
			written = append(written, mount)
		}
		mounts = append(mounts, mount)
	}
	slices.SortStableFunc(mounts, func(a, b runtime.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	for _, outer := range written {
		if err := makeMountPoints(outer, mounts); err != nil {
			return nil, fmt.Errorf("making room for a mount inside %s: %w", outer.Destination, err)
		}
	}
	return mounts, nil
}

func bindMount(source string, volume *v1.Volume, spec *v1.VolumeMount) runtime.Mount {
	recursive := ptr.Deref(spec.RecursiveReadOnly, v1.RecursiveReadOnlyDisabled)
	claim := volume.PersistentVolumeClaim
	return runtime.Mount{
		Source:      source,
		Destination: filepath.Join("/", spec.MountPath),
		ReadOnly:    spec.ReadOnly || hasContent(volume) || claim != nil && claim.ReadOnly,
		RecursiveReadOnly: recursive == v1.RecursiveReadOnlyEnabled ||
			recursive == v1.RecursiveReadOnlyIfPossible && kernelHasRecursiveReadOnly(),
		Propagation: ptr.Deref(spec.MountPropagation, v1.MountPropagationNone),
	}
}

// kernelHasRecursiveReadOnly looks for mount_setattr, of Linux 5.12, by a call that changes nothing.
func kernelHasRecursiveReadOnly() bool {
	return !errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS)
}

// makeMountPoints makes the places in a read-only volume where other mounts go, which the OCI runtime cannot do.
func makeMountPoints(outer runtime.Mount, mounts []runtime.Mount) error {
	root, err := os.OpenRoot(outer.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, inner := range mounts {
		path, nested := strings.CutPrefix(inner.Destination, outer.Destination+"/")
		if !nested {
			continue
		}
		if _, err := root.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		source, err := os.Stat(inner.Source)
		if err != nil {
			return err
		}
		if err := makeMountPoint(root, path, source.IsDir()); err != nil {
			return err
		}
	}
	return nil
}

func makeMountPoint(root *os.Root, path string, folder bool) error {
	if folder {
		return makeFolders(root, path)
	}
	if err := makeFolders(root, filepath.Dir(path)); err != nil {
		return err
	}
	return root.WriteFile(path, nil, 0o644)
}
