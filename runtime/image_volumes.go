package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	continuity "github.com/containerd/continuity/fs"
	"github.com/containerd/typeurl/v2"
	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/selinux/go-selinux/label"

	"github.com/minilet/minilet/runtime/images"
	"github.com/minilet/minilet/runtime/internal/failure"
	"github.com/minilet/minilet/runtime/ocispec"
	"github.com/minilet/minilet/runtime/rpc"
)

// An image's VOLUMEs are folders on a plain file system, since programs such as dockerd mount overlays in them, which
// the kernel refuses inside another overlay. A run keeps them in a second snapshot that has no parent. So they lie beside
// its writable layer, containerd measures them, and no crash leaks them: only the run's record refers to that snapshot.

// labelVolumeSeed is the number of bytes that a run's VOLUMEs got from the image. It is set once they are filled.
const labelVolumeSeed = "minilet.volume-seed-bytes"

// A volumeSnapshot names the snapshot that holds a run's VOLUMEs.
type volumeSnapshot struct{ snapshotter, key string }

func volumeSnapshotOf(record containers.Container) volumeSnapshot {
	if record.Snapshotter == "overlayfs" {
		return volumeSnapshot{record.Snapshotter, record.ID + "-volumes"}
	}
	return volumeSnapshot{"native", record.ID + "-volumes"} // The others' snapshots may be devices, and not folders.
}

// reference is the label of a container record that keeps the snapshot from containerd's garbage collector.
func (s volumeSnapshot) reference() string {
	return "containerd.io/gc.ref.snapshot." + s.snapshotter + "/volumes"
}

// uncoveredVolumes lists those of an image's VOLUMEs that need a folder.
func uncoveredVolumes(image *images.Image, spec *specs.Spec) (volumes []string) {
	for volume := range image.Config.Volumes {
		if !covered(volume, spec) {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// covered says whether a folder is the root, or lies at or below a mount. A VOLUME inside a pod's volume would take
// what the pod means to keep.
func covered(dir string, spec *specs.Spec) bool {
	dir = path.Join("/", dir)
	return dir == "/" || slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(dir+"/", m.Destination+"/") })
}

// imageVolumes makes, measures and removes the VOLUMEs of runs.
type imageVolumes struct{ client *containerd.Client }

// add makes and fills a run's VOLUMEs, and adds their mounts to its stored spec.
func (v imageVolumes) add(ctx context.Context, record containers.Container, image *images.Image, rootfs []mount.Mount, spec *specs.Spec) error {
	volumes := uncoveredVolumes(image, spec)
	if len(volumes) == 0 {
		return nil
	}
	snapshot := volumeSnapshotOf(record)
	prepared, err := v.client.SnapshotService(snapshot.snapshotter).Prepare(ctx, snapshot.key, "")
	if err != nil {
		return err
	}
	home := prepared[0].Source // one bind mount
	var mounts []specs.Mount
	// Unmounting a writable overlay would sync the whole disk.
	err = mount.WithReadonlyTempMount(ctx, rootfs, func(root string) (err error) {
		mounts, err = seedVolumes(home, root, volumes, spec)
		return err
	})
	if err != nil {
		return err
	}
	if err := label.Relabel(home, spec.Linux.MountLabel, false); err != nil {
		return fmt.Errorf("label them for SELinux: %w", err)
	}
	seed, err := continuity.DiskUsage(ctx, home)
	if err != nil {
		return err
	}
	spec.Mounts = append(mounts, spec.Mounts...) // First, so that all others cover them, whatever symlinks lead there.
	if record.Spec, err = typeurl.MarshalAny(spec); err != nil {
		return err
	}
	record.Labels[labelVolumeSeed] = strconv.FormatInt(seed.Size, 10)
	_, err = v.client.ContainerService().Update(ctx, record, "spec", "labels."+labelVolumeSeed)
	return err
}

// seedVolumes copies each VOLUME of the image at root to a folder in home, and returns their mounts, parents first.
// Symlinks are followed only within the image. What is covered, or is no folder, is left out.
func seedVolumes(home, root string, volumes []string, spec *specs.Spec) ([]specs.Mount, error) {
	var folders []string
	for _, volume := range volumes {
		resolved, err := securejoin.SecureJoin(root, volume)
		if err != nil {
			return nil, failure.Configf("VOLUME %q: %w", volume, err)
		}
		folders = append(folders, strings.TrimPrefix(resolved, root))
	}
	slices.Sort(folders)
	var mounts []specs.Mount
	for i, folder := range slices.Compact(folders) {
		source := filepath.Join(home, strconv.Itoa(i))
		info, err := os.Lstat(root + folder)
		switch {
		case covered(folder, spec), errors.Is(err, syscall.ENOTDIR), err == nil && !info.IsDir():
			continue
		case errors.Is(err, fs.ErrNotExist):
			err = os.Mkdir(source, 0o755)
		case err == nil:
			err = continuity.CopyDir(source, root+folder, continuity.WithXAttrExclude("security.selinux"))
		}
		if err != nil {
			return nil, fmt.Errorf("VOLUME %s: %w", folder, err)
		}
		mounts = append(mounts, ocispec.BindMount(source, folder, "rprivate", "rw"))
	}
	return mounts, nil
}

// usage measures a run's VOLUMEs. As in its layer, the bytes that came with the image do not count.
func (v imageVolumes) usage(ctx context.Context, record containers.Container) (snapshots.Usage, error) {
	text, filled := record.Labels[labelVolumeSeed]
	if !filled {
		return snapshots.Usage{}, nil
	}
	seed, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return snapshots.Usage{}, err
	}
	snapshot := volumeSnapshotOf(record)
	usage, err := v.client.SnapshotService(snapshot.snapshotter).Usage(ctx, snapshot.key)
	usage.Size = max(0, usage.Size-seed)
	return usage, rpc.IgnoreNotFound(err)
}

// remove removes a run's VOLUMEs, if it has any.
func (v imageVolumes) remove(ctx context.Context, record containers.Container) error {
	snapshot := volumeSnapshotOf(record)
	if record.Labels[snapshot.reference()] == "" {
		return nil
	}
	return rpc.IgnoreNotFound(v.client.SnapshotService(snapshot.snapshotter).Remove(ctx, snapshot.key))
}
