package workload

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Pods runs the pods that are declared to it. Neither method waits.
type Pods interface {
	Declare(*v1.Pod)
	Withdraw(types.NamespacedName)
}

// names settles who has a name that both a workload and a Pod manifest want, as "db-0" may be: the manifest.
// As a Pods, it takes the pods of manifests.
type names struct {
	pods Pods

	mu    sync.Mutex
	bare  map[types.NamespacedName]bool
	owned map[types.NamespacedName]*v1.Pod
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

func (n *names) Declare(pod *v1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.bare[nameOf(pod)] = true
	n.pods.Declare(pod)
}

func (n *names) Withdraw(name types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.bare, name)
	n.pods.Withdraw(name)
	if heir := n.owned[name]; heir != nil {
		n.pods.Declare(heir)
	}
}

// declareOwned says whether the pod has got its name.
func (n *names) declareOwned(pod *v1.Pod) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	name := nameOf(pod)
	if n.owned[name] = pod; !n.bare[name] {
		n.pods.Declare(pod)
	}
	return !n.bare[name]
}

func (n *names) withdrawOwned(name types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if delete(n.owned, name); !n.bare[name] {
		n.pods.Withdraw(name)
	}
}
