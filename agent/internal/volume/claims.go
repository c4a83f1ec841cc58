package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// Run gives each claim of the store its folder and its status, and finishes the claims' deletions, until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var reaping sync.WaitGroup
	defer reaping.Wait()
	reaping.Go(func() { m.reapClaims(ctx) })
	m.cfg.Store.Claims.Declared.Follow(ctx, func(claims []*v1.PersistentVolumeClaim) {
		for _, claim := range claims {
			m.syncClaim(claim.Namespace, claim.Name)
		}
	}, func(change store.Change[*v1.PersistentVolumeClaim]) {
		if change.Type != watch.Deleted {
			m.syncClaim(change.Object.Namespace, change.Object.Name)
		}
	})
}

// syncClaim reads the claim under the lock, or it could make the folder of one that has just been deleted.
func (m *Manager) syncClaim(namespace, name string) {
	m.claimsMu.Lock()
	defer m.claimsMu.Unlock()

	claim, ok := m.cfg.Store.Claims.Declared.Get(namespace, name)
	if !ok {
		return
	}
	if err := m.provision(claim); err != nil {
		m.cfg.Store.Record(store.Reference(claim), v1.EventTypeWarning, "ProvisioningFailed", err.Error())
	}
	m.warnOfStaticBinding(claim)
}

// provision makes a claim's folder if it is to have one, and serves its status. Its data is never touched.
func (m *Manager) provision(claim *v1.PersistentVolumeClaim) error {
	defer m.serveStatus(claim)
	if m.pending(claim) || m.hasFolder(claim.Namespace, claim.Name) {
		return nil
	}
	// The trash is made now, since a full disk would have no room for it.
	err := os.MkdirAll(m.trashDir(), 0o700)
	if err == nil {
		err = makeDir(m.claimData(claim.Namespace, claim.Name), 0o777, unchanged)
	}
	if err != nil {
		return fmt.Errorf("making claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	return nil
}

// recoverClaims brings the store and the folders in line with each other at the start.
func (m *Manager) recoverClaims() error {
	if err := m.finishDeletions(); err != nil {
		m.cfg.Log.Warn("The data of a deleted claim could not be removed", "error", err)
	}
	found, err := m.claimsOnDisk()
	if err != nil {
		return err
	}
	if len(found) > 0 {
		_ = os.MkdirAll(m.trashDir(), 0o700) // a reset removes it; a deletion tries again
	}
	err = m.cfg.Store.Stage(func(tx *store.Tx) error {
		var errs []error
		for _, claim := range found {
			if _, known := tx.Get(kinds.KeyOf(claim)); !known {
				errs = append(errs, tx.Put(store.Retained, claim))
			}
		}
		return errors.Join(errs...)
	})
	for _, claim := range m.cfg.Store.Claims.Declared.List("") {
		m.serveStatus(claim)
	}
	return err
}

// claimsOnDisk returns a claim, with no spec, for each data folder.
func (m *Manager) claimsOnDisk() (claims []*v1.PersistentVolumeClaim, err error) {
	namespaces, err := subfolders(m.claimRoot())
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			continue // the trash, or lost+found
		}
		names, err := subfolders(filepath.Join(m.claimRoot(), namespace))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if m.hasFolder(namespace, name) {
				claims = append(claims, claimNamed(namespace, name))
			}
		}
	}
	return claims, nil
}

func claimNamed(namespace, name string) *v1.PersistentVolumeClaim {
	return &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func (m *Manager) claimRoot() string { return filepath.Join(m.cfg.StateDir, "claims") }

func (m *Manager) claimDir(namespace, name string) string {
	return filepath.Join(m.claimRoot(), namespace, name)
}

func (m *Manager) claimData(namespace, name string) string {
	return filepath.Join(m.claimDir(namespace, name), "data")
}
