package pod

import (
	"encoding/json"
	"os"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/store"
)

const reasonDamaged = "DamagedRecord"

// damage is the records that could not be read at the start. Whose they were is not known, so they stay on disk until
// the directory has been read, and each pod that may have finished under one has a record that says so.
type damage struct {
	paths      []string
	unrecorded bool // such a pod's record could not be saved
}

// LostPods says whether a record was damaged at the start, so that a pod may have run of which nothing is known.
func (m *Manager) LostPods() bool { return m.lostPods }

// failIfMayHaveRun keeps a Pod manifest that has no record from running a second time. It needs the manager's lock.
func (m *Manager) failIfMayHaveRun(declared *v1.Pod) {
	if len(m.damage.paths) == 0 || m.workers[nameOf(declared)] != nil || len(declared.OwnerReferences) > 0 || !canFinish(&declared.Spec) {
		return
	}
	const message = "A pod's record was damaged, and this pod may have run already. `minilet delete pod` runs it."
	pod := *declared
	pod.UID, pod.CreationTimestamp = uuid.NewUUID(), metav1.Now()
	r := record{
		Version: recordVersion, Boot: m.boot, Pod: &pod, Containers: noHistory(&pod.Spec), Sandbox: removed,
		Ending: &ending{Cause: refused, Reason: reasonDamaged, Message: message, Deadline: time.Now(), Over: true},
	}
	if encoded, err := json.Marshal(r); err != nil || m.recordFiles.save(pod.UID, encoded) != nil {
		m.damage.unrecorded = true
	}
	m.recover(r)
	m.warn(store.PodReference(&pod), reasonDamaged, message)
}

// clearDamage follows the last pod that the directory had at the start. It needs the manager's lock.
func (m *Manager) clearDamage() {
	if !m.damage.unrecorded {
		for _, path := range m.damage.paths {
			_ = os.Remove(path) // or else the next start is as wary
		}
	}
	m.damage = damage{}
}

func canFinish(spec *v1.PodSpec) bool {
	return !slices.ContainsFunc(spec.Containers, func(c v1.Container) bool {
		return ptr.Deref(c.RestartPolicy, v1.ContainerRestartPolicy(spec.RestartPolicy)) == v1.ContainerRestartPolicyAlways
	})
}
