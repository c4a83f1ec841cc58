package pod

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/podenv"
	"github.com/minilet/minilet/agent/internal/store"
	"github.com/minilet/minilet/agent/internal/volume"
	"github.com/minilet/minilet/cgroups"
	"github.com/minilet/minilet/probes"
	"github.com/minilet/minilet/runtime"
)

// Config is what pods are run with.
type Config struct {
	StateDir, RunDir string
	// Backoff spaces out the restarts of a crashing container, and the returns of an evicted pod.
	Backoff Backoff
	// ProbeCounter returns what counts the results of a container's Startup, Liveness or Readiness probe.
	ProbeCounter func(pod types.UID, container, kind string) func(probes.Verdict)
	// Cluster must be set before the first Bind, and before Run unless UnbindAll has been called.
	Cluster Cluster

	Services Services

	Store   *store.Store // gets statuses and events; has the ConfigMaps and Secrets
	Node    *node.Node
	Cgroups *cgroups.Tree
	Volumes *volume.Manager
	Runtime *runtime.Runtime
	Log     *slog.Logger
}

// Services is what sends traffic to pods. Both methods also return when their attempt has failed.
type Services interface {
	// Unlist returns once no new connection goes to a pod that is about to be stopped.
	Unlist(context.Context, types.UID)
	// CatchUp returns once no new connection goes to a pod for having been ready, if the store says that it is not.
	CatchUp(types.UID)
}

// Manager routes changes to the workers. Only its methods that take a context wait for one.
type Manager struct {
	Config
	archive   archive
	boot      string
	unstarted *mailbox[*worker]
	damaged   bool // a record was, so its pod still runs unknown

	mu      sync.Mutex
	workers map[types.NamespacedName]*worker
	// unheard are the directory's recovered pods of which it has not spoken yet.
	unheard map[types.NamespacedName]bool
}

// Recover reads the records, and puts their pods back in the store and on the node as they were. Nothing is started or
// stopped before Run.
func Recover(config Config) (*Manager, error) {
	m := &Manager{
		Config: config, archive: archive{filepath.Join(config.StateDir, "records")}, unstarted: newMailbox[*worker](),
		workers: map[types.NamespacedName]*worker{}, unheard: map[types.NamespacedName]bool{},
	}
	var err error
	if m.boot, err = bootID(config.RunDir); err != nil {
		return nil, fmt.Errorf("identify this boot: %w", err)
	}
	records, err := m.archive.load(func(damage error) {
		m.damaged = true
		m.warn(m.Node.Reference(), "DamagedRecord", "A pod's record cannot be read, so the pod is made anew: "+damage.Error())
	})
	if err != nil {
		return nil, fmt.Errorf("load the pods' records: %w", err)
	}
	// Pods that have a place on the node take it before any that waits for one.
	slices.SortFunc(records, func(a, b record) int { return node.ByPrecedence(a.Pod, b.Pod) })
	for _, admitted := range []bool{true, false} {
		for _, r := range records {
			if admitted == (r.Admission != nil) {
				m.recover(r)
			}
		}
	}
	return m, nil
}

func (m *Manager) recover(r record) {
	name := nameOf(r.Pod)
	if m.workers[name] != nil { // from a backup, say; the sweep clears what it has left
		err := m.archive.delete(r.Pod.UID)
		m.Log.Warn("Dropping a second record of one pod", "namespace", name.Namespace, "pod", name.Name, "error", err)
		return
	}
	w := newWorker(m, name)
	w.resume(r)
	m.workers[name] = w
	if r.Source == directory {
		m.unheard[name] = true
	}
	m.unstarted.post(w)
}

// Run runs the workers until ctx ends, which leaves the pods as they are.
func (m *Manager) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	if m.damaged {
		m.sweepFirst(ctx)
	}
	running.Go(func() { m.sweepRegularly(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.unstarted.filled:
			for _, w := range m.unstarted.take() {
				running.Go(func() { w.run(ctx) })
			}
		}
	}
}

// Declare starts a pod, replaces the one of its name if their specs differ, or else only updates its metadata.
func (m *Manager) Declare(pod *v1.Pod) {
	name := nameOf(pod)
	m.mu.Lock()
	delete(m.unheard, name)
	m.mu.Unlock()
	m.deliver(name, func(w *worker) { w.declare(asDeclared(pod)) })
}

// deliver gives a message to the worker of a name, which it makes if need be.
func (m *Manager) deliver(name types.NamespacedName, message func(*worker)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.workers[name]; w != nil {
		w.inbox.post(func() { message(w) })
		return
	}
	// Done here, so that pods ask the node for room in the order in which they are declared.
	w := newWorker(m, name)
	message(w)
	m.workers[name] = w
	m.unstarted.post(w)
}

// Withdraw stops a declared pod gracefully, and removes it.
func (m *Manager) Withdraw(name types.NamespacedName) {
	m.Node.Withdraw(name)
	m.tell(name, func(w *worker) { w.declare(nil) })
}

// WithdrawUndeclared withdraws the recovered pods that have not been declared since. Call it once their source has been read.
func (m *Manager) WithdrawUndeclared() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.unheard {
		m.Node.Withdraw(name)
		w := m.workers[name]
		w.inbox.post(func() { w.declare(nil) })
	}
	clear(m.unheard)
}

// Changed tells the pods that name a ConfigMap, Secret or claim that it has come, changed or gone.
func (m *Manager) Changed(kind, namespace, name string) {
	for _, w := range m.allWorkers() {
		if pod := w.pod.Load(); pod != nil && pod.Namespace == namespace && podenv.Refers(pod, kind, name) {
			w.inbox.post(w.refresh)
		}
	}
}

// Refresh has every pod try again at once what has failed, and show the node's addresses as they are now.
func (m *Manager) Refresh() {
	for _, w := range m.allWorkers() {
		w.inbox.post(w.refresh)
	}
}

// RefreshPod is Refresh for one pod.
func (m *Manager) RefreshPod(name types.NamespacedName) { m.tell(name, (*worker).refresh) }

// Responsive returns once every worker has read its inbox. A worker never waits for containerd, so neither does this.
func (m *Manager) Responsive(ctx context.Context) error {
	for _, w := range m.allWorkers() {
		answered := make(chan struct{})
		w.inbox.post(func() { close(answered) })
		select {
		case <-answered:
		case <-w.atRest:
		case <-ctx.Done():
			return fmt.Errorf("the worker of pod %s does not answer", w.name)
		}
	}
	return nil
}

// tell posts a message to the worker of a name, and says whether there is one.
func (m *Manager) tell(name types.NamespacedName, message func(*worker)) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := m.workers[name]
	if w != nil {
		w.inbox.post(func() { message(w) })
	}
	return w != nil
}

func (m *Manager) allWorkers() []*worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.workers))
}

// retire lets a worker without a pod go, unless it has mail.
func (m *Manager) retire(w *worker) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !w.inbox.empty() {
		return false
	}
	delete(m.workers, w.name)
	delete(m.unheard, w.name)
	return true
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}
