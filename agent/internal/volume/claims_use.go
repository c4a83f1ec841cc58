package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// setUpClaim marks a claim as used by a pod, and applies the pod's fsGroup to it, once.
func (m *Manager) setUpClaim(pod *v1.Pod, volume *v1.Volume, dir string) error {
	if err := m.useClaim(pod, volume.PersistentVolumeClaim.ClaimName); err != nil {
		return err
	}
	return m.applyGroupOnce(pod, volume, dir)
}

func (m *Manager) applyGroupOnce(pod *v1.Pod, volume *v1.Volume, dir string) error {
	owned := filepath.Join(m.stateDir(pod.UID), "owned", volume.Name)
	if fsGroup(pod) == unchanged || volume.PersistentVolumeClaim.ReadOnly || exists(owned) {
		return nil
	}
	if err := giveToGroup(dir, pod.Spec.SecurityContext); err != nil {
		return err
	}
	return mark(owned, pod)
}

func (m *Manager) useClaim(pod *v1.Pod, name string) error {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	use := m.useMark(pod.UID, pod.Namespace, name)
	claim, err := m.usableClaim(pod.Namespace, name)
	if errors.Is(err, errBeingDeleted) && exists(use) {
		return nil
	} else if err != nil {
		return err
	}
	// Run may not have come to it yet, or the disk was full then.
	if err := m.provision(claim); err != nil {
		return err
	}
	if exists(use) {
		return nil
	}
	if slices.Contains(claim.Spec.AccessModes, v1.ReadWriteOncePod) {
		users, err := m.claimUsers(pod.Namespace, name)
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return fmt.Errorf("persistentvolumeclaim %q is ReadWriteOncePod, and in use by pod %s", name, users[0])
		}
	}
	return mark(use, pod)
}

var errBeingDeleted = errors.New("is being deleted")

// usableClaim returns a claim, or why a pod has to wait for it.
func (m *Manager) usableClaim(namespace, name string) (*v1.PersistentVolumeClaim, error) {
	claim, ok := m.cfg.Store.Claims.Declared.Get(namespace, name)
	switch {
	case !ok:
		return nil, fmt.Errorf("persistentvolumeclaim %q not found", name)
	case isTerminating(claim):
		return nil, fmt.Errorf("persistentvolumeclaim %q %w", name, errBeingDeleted)
	case m.pending(claim):
		return nil, fmt.Errorf("persistentvolumeclaim %q is Pending: %s", name, whyPending(claim))
	}
	return claim, nil
}

// claimUsers names the pods that have set a claim up and are not torn down.
func (m *Manager) claimUsers(namespace, name string) ([]string, error) {
	uids, err := subfolders(m.stateRoot())
	var users []string
	for _, uid := range uids {
		if pod, err := os.Readlink(m.useMark(types.UID(uid), namespace, name)); err == nil {
			users = append(users, pod)
		}
	}
	slices.Sort(users)
	return users, err
}

// mark leaves a pod's name at path, as a symlink because that is written in one step.
func mark(path string, pod *v1.Pod) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.Symlink(pod.Name, path)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (m *Manager) useMark(uid types.UID, namespace, name string) string {
	return filepath.Join(m.stateDir(uid), "claims", namespace, name)
}
