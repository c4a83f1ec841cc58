package volume

import (
	"errors"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
)

// This file has what only a cluster's pods can mount.

// persistentDir is the path of the PersistentVolume that a claim is bound to.
func (m *Manager) persistentDir(pod *v1.Pod, claim string) string {
	switch source := m.cfg.Store.Supplies(pod.UID).Volumes[claim]; {
	case source.Local != nil:
		return source.Local.Path
	case source.HostPath != nil:
		return source.HostPath.Path
	}
	return ""
}

func (m *Manager) setUpPersistent(pod *v1.Pod, volume *v1.Volume, dir string) error {
	source := m.cfg.Store.Supplies(pod.UID).Volumes[volume.PersistentVolumeClaim.ClaimName]
	switch {
	case source.HostPath != nil:
		return setUpHostPath(source.HostPath)
	case source.Local == nil:
		return errors.New("its PersistentVolume is unsupported: only local and hostPath volumes work")
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return fmt.Errorf("local volume %s is not a directory: mount the device, and give the volume that path", dir)
	}
	return m.applyGroupOnce(pod, volume, dir)
}
