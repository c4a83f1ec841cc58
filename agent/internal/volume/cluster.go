package volume

import (
	"errors"
	"fmt"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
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

func (c *collector) addToken(source *v1.ServiceAccountTokenProjection) error {
	token, ok := c.cfg.Store.Supplies(c.pod.UID).Tokens[store.TokenKey(source)]
	if !ok {
		return errors.New("service account tokens are unsupported outside a cluster")
	}
	// A token is kept from other users wherever it is known who reads it.
	var mode *int32
	user := soleUser(&c.pod.Spec)
	if user != nil || fsGroup(c.pod) != unchanged {
		mode = new(int32(0o600))
	}
	return c.add(source.Path, []byte(token), mode, user)
}

// soleUser is the user that all of a pod's containers are told to run as, if there is one.
func soleUser(spec *v1.PodSpec) (sole *int64) {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		var user *int64
		if c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil {
			user = c.SecurityContext.RunAsUser
		} else if spec.SecurityContext != nil {
			user = spec.SecurityContext.RunAsUser
		}
		if user == nil || sole != nil && *sole != *user {
			return nil
		}
		sole = user
	}
	return sole
}
