package volume

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/minilet/minilet/agent/internal/durable"
	"github.com/minilet/minilet/agent/internal/store"
)

// pathAnnotation names the host folder that holds a claim's data.
const pathAnnotation = "minilet.dev/path"

const claimVersion = 1

var claimResource = v1.Resource("persistentvolumeclaims")

// A claimRecord describes a claim after its manifest has gone. It is the folder that makes the claim exist.
type claimRecord struct {
	Version int                       `json:"version"`
	Claim   *v1.PersistentVolumeClaim `json:"claim"`
}

// DeclareClaim makes a claim that a manifest declares, or updates it. Its data is never touched.
func (m *Manager) DeclareClaim(declared *v1.PersistentVolumeClaim) error {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	m.declared[types.NamespacedName{Namespace: declared.Namespace, Name: declared.Name}] = declared
	return m.makeClaim(declared)
}

func (m *Manager) makeClaim(declared *v1.PersistentVolumeClaim) error {
	claim := declared.DeepCopy()
	claim.UID, claim.CreationTimestamp = uuid.NewUUID(), metav1.Now().Rfc3339Copy()
	if existing, ok := m.cfg.Store.Claims.Get(claim.Namespace, claim.Name); ok {
		claim.UID, claim.CreationTimestamp = existing.UID, existing.CreationTimestamp
	}
	if err := m.saveClaim(claim); err != nil {
		return fmt.Errorf("making claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	m.publishClaim(claim)
	return nil
}

// UndeclareClaim notes that no manifest declares a claim any more. It stays, and pods can use it, until it is deleted.
func (m *Manager) UndeclareClaim(namespace, name string) {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	delete(m.declared, types.NamespacedName{Namespace: namespace, Name: name})
	if claim, ok := m.cfg.Store.Claims.Get(namespace, name); ok {
		claim = claim.DeepCopy()
		delete(claim.Annotations, store.FileAnnotation)
		m.cfg.Store.Claims.Put(claim)
	}
}

// DeleteClaim deletes a claim and its data, unless a manifest declares it or a pod uses it. Errors are StatusErrors.
func (m *Manager) DeleteClaim(namespace, name string) error {
	discarded := filepath.Join(m.trashDir(), rand.Text())
	if err := m.discardClaim(namespace, name, discarded); err != nil {
		return err
	}
	if err := removeTree(discarded); err != nil {
		return apierrors.NewInternalError(err)
	}
	return nil
}

// discardClaim moves a claim away in one step, so that a crash cannot leave one with half of its data.
func (m *Manager) discardClaim(namespace, name, to string) error {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	claim, ok := m.cfg.Store.Claims.Get(namespace, name)
	if !ok {
		return apierrors.NewNotFound(claimResource, name)
	}
	if m.declared[types.NamespacedName{Namespace: namespace, Name: name}] != nil {
		return refuseDeletion(name, fmt.Sprintf("manifest %q still declares it: remove it there first", claim.Annotations[store.FileAnnotation]))
	}
	users, err := m.claimUsers(namespace, name)
	if len(users) > 0 {
		return refuseDeletion(name, fmt.Sprintf("it is in use by pod %s: remove that first", strings.Join(users, ", ")))
	}
	if err == nil {
		err = os.MkdirAll(m.trashDir(), 0o700)
	}
	if err == nil {
		err = os.Rename(m.claimDir(namespace, name), to)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return apierrors.NewInternalError(err)
	}
	m.cfg.Store.Claims.Delete(namespace, name)
	return nil
}

func refuseDeletion(name, reason string) error {
	return apierrors.NewConflict(claimResource, name, errors.New(reason))
}

func (m *Manager) purgeClaims() error {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	clear(m.declared)
	for _, claim := range m.cfg.Store.Claims.List("") {
		m.cfg.Store.Claims.Delete(claim.Namespace, claim.Name)
	}
	namespaces, err := subfolders(m.claimRoot())
	errs := []error{err}
	for _, namespace := range namespaces {
		errs = append(errs, removeTree(filepath.Join(m.claimRoot(), namespace)))
	}
	return errors.Join(errs...)
}

// setUpClaim marks a claim as used by a pod, and applies the pod's fsGroup to it, once.
func (m *Manager) setUpClaim(pod *v1.Pod, volume *v1.Volume, dir string) error {
	if err := m.useClaim(pod, volume.PersistentVolumeClaim.ClaimName); err != nil {
		return err
	}
	if err := makeDir(dir, 0o777, unchanged); err != nil {
		return err
	}
	return m.applyGroupOnce(pod, volume, dir)
}

func (m *Manager) applyGroupOnce(pod *v1.Pod, volume *v1.Volume, dir string) error {
	owned := filepath.Join(m.stateDir(pod.UID), "owned", volume.Name)
	if fsGroup(pod) == unchanged || volume.PersistentVolumeClaim.ReadOnly || marked(owned) {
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

	claim, ok := m.cfg.Store.Claims.Get(pod.Namespace, name)
	if declared := m.declared[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; !ok && declared != nil {
		// The disk was full, say, when it was declared.
		if err := m.makeClaim(declared); err != nil {
			return err
		}
		claim, ok = declared, true
	}
	if !ok {
		return fmt.Errorf("persistentvolumeclaim %q not found", name)
	}
	use := m.useMark(pod.UID, pod.Namespace, name)
	if marked(use) {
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

func marked(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (m *Manager) saveClaim(claim *v1.PersistentVolumeClaim) error {
	if err := makeDir(m.claimData(claim.Namespace, claim.Name), 0o777, unchanged); err != nil {
		return err
	}
	record, err := json.Marshal(claimRecord{Version: claimVersion, Claim: claim})
	if err != nil {
		return err
	}
	path := m.claimRecordPath(claim.Namespace, claim.Name)
	if saved, err := os.ReadFile(path); err == nil && bytes.Equal(saved, record) {
		return nil
	}
	return durable.Write(path, record)
}

// publishClaim gives a claim its status, and stores it.
func (m *Manager) publishClaim(claim *v1.PersistentVolumeClaim) {
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, pathAnnotation, m.claimData(claim.Namespace, claim.Name))
	claim.Status = v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests}
	m.cfg.Store.Claims.Put(claim)
}

// loadClaims stores every claim on disk, as not declared, and finishes deletions that were cut short.
func (m *Manager) loadClaims() error {
	if err := removeTree(m.trashDir()); err != nil {
		m.cfg.Log.Warn("The data of a deleted claim could not be removed", "error", err)
	}
	namespaces, err := subfolders(m.claimRoot())
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			continue // the trash, or lost+found
		}
		names, err := subfolders(filepath.Join(m.claimRoot(), namespace))
		if err != nil {
			return err
		}
		for _, name := range names {
			claim, err := m.readClaim(namespace, name)
			if err != nil {
				return err
			}
			claim.Namespace, claim.Name = namespace, name
			delete(claim.Annotations, store.FileAnnotation)
			m.publishClaim(claim)
		}
	}
	return nil
}

func (m *Manager) readClaim(namespace, name string) (*v1.PersistentVolumeClaim, error) {
	var record claimRecord
	path := m.claimRecordPath(namespace, name)
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if record.Version > claimVersion {
		return nil, fmt.Errorf("%s has version %d, and this minilet reads %d: run the release that wrote it", path, record.Version, claimVersion)
	}
	if err != nil || record.Claim == nil {
		m.cfg.Log.Warn("A claim's record is unreadable; its data is kept", "file", path, "error", err)
		return new(v1.PersistentVolumeClaim), nil
	}
	return record.Claim, nil
}

func (m *Manager) claimRoot() string { return filepath.Join(m.cfg.StateDir, "claims") }

// trashDir is beside the claims, on their file system, under a name that no namespace can have.
func (m *Manager) trashDir() string { return filepath.Join(m.claimRoot(), ".deleted") }

func (m *Manager) claimDir(namespace, name string) string {
	return filepath.Join(m.claimRoot(), namespace, name)
}

func (m *Manager) claimData(namespace, name string) string {
	return filepath.Join(m.claimDir(namespace, name), "data")
}

func (m *Manager) claimRecordPath(namespace, name string) string {
	return filepath.Join(m.claimDir(namespace, name), "claim.json")
}

func (m *Manager) useMark(uid types.UID, namespace, name string) string {
	return filepath.Join(m.stateDir(uid), "claims", namespace, name)
}
