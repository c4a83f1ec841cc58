package workload

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/workqueue"

	"github.com/minilet/minilet/agent/internal/pulse"
	"github.com/minilet/minilet/agent/internal/store"
)

// ownerAnnotation names the declared object that a pod comes from, as in "Deployment/web".
const ownerAnnotation = "minilet.dev/workload"

// A step visits all of a workload's pods, so it gathers their changes for a time that grows with their number. A burst
// of changes then takes the same share of the processor in a workload of any size.
const gatherPerPod = 200 * time.Microsecond

// Key identifies a workload.
type Key struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func ownerOf(pod *v1.Pod) (Key, bool) {
	kind, name, ok := strings.Cut(pod.Annotations[ownerAnnotation], "/")
	// A Pod manifest may have been copied from such a pod, but keeps no owner references.
	return Key{kind, pod.Namespace, name}, ok && len(pod.OwnerReferences) > 0 && !store.FromCluster(pod)
}

// Node is what a Controller asks of the node.
type Node interface {
	Matches(*v1.PodSpec) bool
	Reference() v1.ObjectReference
}

// Config is what workloads are run with.
type Config struct {
	StateDir string
	// RetryAfter is how long a Job waits to replace a pod, after so many failures in a row.
	RetryAfter func(failures int) time.Duration
	// MakeClaim makes a claim that the store lacks, and that no manifest declares.
	MakeClaim func(*v1.PersistentVolumeClaim) error

	Store *store.Store // has the pods, recovered ones too; gets the workloads and their events
	Node  Node
	Pods  Pods
}

// Controller keeps the pods of all workloads.
type Controller struct {
	Config
	archive archive
	names   *names
	now     func() time.Time
	due     workqueue.TypedDelayingInterface[Key]

	mu      pulse.Mutex
	entries map[Key]*entry
	// residents has the names of each workload's pods in the store. They may outlast its entry.
	residents map[Key]map[string]bool
}

// Recover reads the records. No pod is declared or withdrawn before its workload has been.
func Recover(config Config) (*Controller, error) {
	c := &Controller{
		Config: config, archive: archive{filepath.Join(config.StateDir, archiveFolder)}, now: time.Now,
		names:   &names{pods: config.Pods, bare: map[types.NamespacedName]bool{}, owned: map[types.NamespacedName]*v1.Pod{}},
		entries: map[Key]*entry{}, residents: map[Key]map[string]bool{},
	}
	records, err := c.archive.load(func(damage error) {
		c.Store.Record(c.Node.Reference(), v1.EventTypeWarning, "DamagedRecord", "A workload goes on from its file and its pods: "+damage.Error())
	})
	if err != nil {
		return nil, fmt.Errorf("load the workloads' records: %w", err)
	}
	for key, data := range records {
		c.entries[key] = &entry{Controller: c, key: key, saved: data}
		c.entries[key].restore()
	}
	c.due = workqueue.NewTypedDelayingQueue[Key]()
	for _, pod := range c.Store.Pods.List("") {
		c.notice(pod)
	}
	for key := range c.residents {
		if c.entries[key] == nil && IsKind(key.Kind) {
			c.entries[key] = &entry{Controller: c, key: key, state: kinds[key.Kind](), lost: true}
		}
	}
	return c, nil
}

// BarePods takes the pods of Pod manifests, which have the first right to their names.
func (c *Controller) BarePods() Pods { return c.names }

// Declare adds or updates a valid, defaulted workload, and keeps it. Its pods have been declared when it returns.
func (c *Controller) Declare(object store.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := keyOf(object)
	if c.entries[key] == nil {
		c.entries[key] = &entry{Controller: c, key: key, state: kinds[key.Kind]()}
	}
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(metav1.NewTime(c.now()).Rfc3339Copy())
	e := c.entries[key]
	if !e.heard && e.saved != nil {
		e.resumed = c.now()
	}
	e.heard, e.unsaved = true, object
	_ = e.sync("") // it is reported, and tried again
}

// Withdraw removes a workload and its pods. Claims stay.
func (c *Controller) Withdraw(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil {
		e.remove()
	}
}

// WithdrawUndeclared forgets the recovered workloads that have not been declared since. Call it once their source has been read.
func (c *Controller) WithdrawUndeclared() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if !e.heard {
			e.remove()
		}
	}
}

// Dismiss lets a workload replace a pod that a user deletes, and says whether the pod has one. Left to its worker, the
// pod would come back as it was, even one of a Job that has finished.
func (c *Controller) Dismiss(pod *v1.Pod) (owned bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if key, ok := ownerOf(pod); ok && c.entries[key] != nil && c.entries[key].heard {
		return true, c.entries[key].sync(pod.Name)
	}
	return false, nil
}

// Run takes a step for each workload whose pods have changed or whose time has come, until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { c.followPods(ctx) })
	watching.Go(func() { c.followNode(ctx) })
	context.AfterFunc(ctx, c.due.ShutDown)
	for {
		key, closed := c.due.Get()
		if closed || ctx.Err() != nil {
			return
		}
		c.mu.Lock()
		if e := c.entries[key]; e != nil && e.heard {
			_ = e.sync("") // it is reported, and tried again
		} else {
			c.observe(key) // forgets the pods that have gone
		}
		c.mu.Unlock()
		c.due.Done(key)
	}
}

// Responsive fails if a step hangs, in Run or in a caller.
func (c *Controller) Responsive() error { return c.mu.Check("workload", pulse.Patience) }

func (c *Controller) followPods(ctx context.Context) {
	store.Follow(ctx, c.Store.Pods, func(pods []*v1.Pod) {
		for _, pod := range pods {
			c.notice(pod)
		}
		c.revisit("") // a removal may have been missed
	}, func(change store.Change[*v1.Pod]) {
		c.notice(change.Object)
		if change.Type == watch.Modified { // it may have changed hands
			c.notice(change.Previous)
		}
	})
}

func (c *Controller) followNode(ctx context.Context) {
	store.Follow(ctx, c.Store.Nodes, func([]*v1.Node) { c.revisit("DaemonSet") }, func(store.Change[*v1.Node]) { c.revisit("DaemonSet") })
}

func (c *Controller) notice(pod *v1.Pod) {
	key, owned := ownerOf(pod)
	if !owned {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expect(key, pod.Name)
	size := len(c.residents[key])
	if e := c.entries[key]; e != nil {
		size = max(size, len(e.declared))
	}
	c.due.AddAfter(key, time.Duration(size)*gatherPerPod)
}

func (c *Controller) expect(key Key, name string) {
	if c.residents[key] == nil {
		c.residents[key] = map[string]bool{}
	}
	c.residents[key][name] = true
}

// revisit has each workload of a kind, or of any for "", take a step.
func (c *Controller) revisit(kind string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.entries {
		if kind == "" || key.Kind == kind {
			c.due.Add(key)
		}
	}
}

// watchedSince is when the node last became ready, which it does when containerd answers a new agent or answers again.
func (c *Controller) watchedSince() time.Time {
	if node, ok := c.Store.Nodes.Get("", c.Node.Reference().Name); ok {
		for _, condition := range node.Status.Conditions {
			if condition.Type == v1.NodeReady && condition.Status == v1.ConditionTrue {
				return condition.LastTransitionTime.Time
			}
		}
	}
	return c.now()
}

// observe returns a workload's pods as the store has them now, however far behind the watch is.
func (c *Controller) observe(key Key) map[string]*v1.Pod {
	pods := map[string]*v1.Pod{}
	for name := range c.residents[key] {
		if pod, ok := c.Store.Pods.Get(key.Namespace, name); ok {
			if owner, owned := ownerOf(pod); owned && owner == key {
				pods[name] = pod
			}
		}
	}
	if maps.DeleteFunc(c.residents[key], func(name string, _ bool) bool { return pods[name] == nil }); len(pods) == 0 {
		delete(c.residents, key)
	}
	return pods
}
