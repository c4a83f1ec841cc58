package runtime

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/typeurl/v2"
	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// openImageVolumes keeps an image's VOLUMEs writable in a read-only root, by adding mounts to a run's stored spec.
//
// Each is bound onto itself, and the OCI runtime makes only the root's own mount read-only. So nothing is copied, and
// what the container writes is in its layer, and is measured and removed with that.
func (r *Runtime) openImageVolumes(ctx context.Context, id string, image *Image, rootfs []mount.Mount, spec *specs.Spec) error {
	if !spec.Root.Readonly {
		return nil
	}
	hidden := func(dir string) bool {
		dir = path.Join("/", dir)
		return dir == "/" || slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(dir+"/", m.Destination+"/") })
	}
	volumes := slices.DeleteFunc(slices.Collect(maps.Keys(image.config.Volumes)), hidden)
	if len(volumes) == 0 {
		return nil
	}
	folders, err := volumeFolders(ctx, rootfs, volumes, hidden)
	if err != nil {
		return err
	}
	var mounts []specs.Mount
	for _, folder := range folders {
		mounts = append(mounts, bindMount(spec.Root.Path+folder, folder, "rprivate", "rw"))
	}
	// The OCI runtime follows a source's symlinks on the host. These have none, as long as no other mount comes before them.
	spec.Mounts = append(mounts, spec.Mounts...)
	encoded, err := typeurl.MarshalAny(spec)
	if err == nil {
		_, err = r.client.ContainerService().Update(ctx, containers.Container{ID: id, Spec: encoded}, "spec")
	}
	return err
}

// volumeFolders finds where VOLUMEs are in a layer that nothing uses yet, parents first, and makes those that the image
// lacks. Symlinks are followed only within the image. What is hidden, or is no folder, is left out.
func volumeFolders(ctx context.Context, rootfs []mount.Mount, volumes []string, hidden func(string) bool) ([]string, error) {
	var folders, missing []string
	// Unmounting a writable overlay syncs the whole disk, so that is done only if need be.
	err := mount.WithReadonlyTempMount(ctx, rootfs, func(root string) error {
		for _, volume := range volumes {
			resolved, err := securejoin.SecureJoin(root, volume)
			if err != nil {
				return configErrorf("VOLUME %q: %w", volume, err)
			}
			folder := strings.TrimPrefix(resolved, root)
			switch info, err := os.Lstat(resolved); {
			case hidden(folder), errors.Is(err, syscall.ENOTDIR):
			case errors.Is(err, fs.ErrNotExist):
				folders, missing = append(folders, folder), append(missing, folder)
			case err != nil:
				return err
			case info.IsDir():
				folders = append(folders, folder)
			}
		}
		return nil
	})
	if err == nil && len(missing) > 0 {
		err = mount.WithTempMount(ctx, rootfs, func(root string) error { return makeOpenFolders(root, missing) })
	}
	slices.Sort(folders)
	return slices.Compact(folders), err
}

// makeOpenFolders makes what is missing of some paths below dir, with mode 0755 whatever the umask.
func makeOpenFolders(dir string, paths []string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, folder := range paths {
		made := "."
		for name := range strings.SplitSeq(strings.TrimPrefix(folder, "/"), "/") {
			made = path.Join(made, name)
			err := root.Mkdir(made, 0o755)
			if err == nil {
				err = root.Chmod(made, 0o755)
			}
			if err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
	return nil
}
