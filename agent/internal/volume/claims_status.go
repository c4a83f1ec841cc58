package volume

import (
	"cmp"
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
	"github.com/minilet/minilet/agent/internal/store"
)

// pathAnnotation names the host folder that holds a claim's data.
const pathAnnotation = "minilet.dev/path"

// pending says whether a claim asks for an existing PersistentVolume, in whose place an empty folder would look like
// lost data. One that has a folder already keeps it.
func (m *Manager) pending(claim *v1.PersistentVolumeClaim) bool {
	return kinds.StaticBindingField(&claim.Spec) != "" && !m.hasFolder(claim.Namespace, claim.Name)
}

func (m *Manager) hasFolder(namespace, name string) bool { return exists(m.claimData(namespace, name)) }

// serveStatus shows a claim as Bound to its folder if it has one, and otherwise as Pending.
func (m *Manager) serveStatus(of *v1.PersistentVolumeClaim) {
	folder, bound := m.claimData(of.Namespace, of.Name), m.hasFolder(of.Namespace, of.Name)
	m.cfg.Store.Claims.SetStatus(of, func(claim *v1.PersistentVolumeClaim) {
		claim.Annotations = maps.Clone(claim.Annotations)
		claim.Spec.StorageClassName = cmp.Or(claim.Spec.StorageClassName, new(kinds.DefaultClassName))
		if !bound {
			delete(claim.Annotations, pathAnnotation)
			claim.Status = v1.PersistentVolumeClaimStatus{Phase: v1.ClaimPending}
			return
		}
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, pathAnnotation, folder)
		claim.Status = v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests}
	})
}

// warnOfStaticBinding makes an event if a claim asks for an existing PersistentVolume.
func (m *Manager) warnOfStaticBinding(claim *v1.PersistentVolumeClaim) {
	switch field := kinds.StaticBindingField(&claim.Spec); {
	case field == "":
	case m.pending(claim):
		m.cfg.Store.Record(store.Reference(claim), v1.EventTypeWarning, "FailedBinding", "The claim is Pending: "+whyPending(claim))
	default:
		m.cfg.Store.Record(store.Reference(claim), v1.EventTypeWarning, "VolumeMismatch", fmt.Sprintf(
			"The claim keeps its folder %s, which is not the PersistentVolume that its %s asks for", m.claimData(claim.Namespace, claim.Name), field))
	}
}

func whyPending(claim *v1.PersistentVolumeClaim) string {
	return fmt.Sprintf("its %s asks for an existing PersistentVolume, and minilet has none. Use a hostPath for data that exists. "+
		"For an empty folder, remove the field and, if a StatefulSet made the claim, delete the claim", kinds.StaticBindingField(&claim.Spec))
}
