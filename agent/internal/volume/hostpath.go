package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// What each hostPath type has to find.
var hostPathKinds = map[v1.HostPathType]struct {
	mode fs.FileMode
	name string
}{
	v1.HostPathDirectoryOrCreate: {fs.ModeDir, "directory"},
	v1.HostPathDirectory:         {fs.ModeDir, "directory"},
	v1.HostPathFileOrCreate:      {0, "file"},
	v1.HostPathFile:              {0, "file"},
	v1.HostPathSocket:            {fs.ModeSocket, "socket"},
	v1.HostPathCharDev:           {fs.ModeDevice | fs.ModeCharDevice, "character device"},
	v1.HostPathBlockDev:          {fs.ModeDevice, "block device"},
}

func setUpHostPath(source *v1.HostPathVolumeSource) error {
	pathType := ptr.Deref(source.Type, v1.HostPathUnset)
	kind, checked := hostPathKinds[pathType]
	info, err := os.Stat(source.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return createHostPath(source.Path, pathType)
	case err == nil && checked && info.Mode().Type() != kind.mode:
		return fmt.Errorf("hostPath type check failed: %s is not a %s", source.Path, kind.name)
	}
	return err
}

func createHostPath(path string, pathType v1.HostPathType) error {
	switch pathType {
	case v1.HostPathUnset, v1.HostPathDirectoryOrCreate: // under a kubelet, it is containerd that makes the first
		return os.MkdirAll(path, 0o755)
	case v1.HostPathFileOrCreate:
		file, err := os.OpenFile(path, os.O_CREATE, 0o644)
		if err != nil {
			return fmt.Errorf("FileOrCreate makes the file, but not its folder: %w", err)
		}
		return file.Close()
	default:
		return fmt.Errorf("hostPath type check failed: there is no %s at %s", hostPathKinds[pathType].name, path)
	}
}
