// Package node knows what this machine has, and decides which pods get a place on it.
//
// It keeps nothing on disk about pods: each worker states its claim again when the agent starts, those that had a
// place first.
package node

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/minilet/minilet/cgroups"
	"github.com/minilet/minilet/hugepages"
)

// Config describes the node where it cannot be measured.
type Config struct {
	Name     string
	IP       netip.Addr // invalid: follow the default route
	MaxPods  int64
	Reserved v1.ResourceList
	StateDir string // its file system is the ephemeral storage

	Cgroups *cgroups.Tree
	Log     *slog.Logger
}

// Node is safe for concurrent use.
type Node struct {
	config Config
	ips    atomic.Pointer[[]string]

	mu          sync.Mutex
	allocatable v1.ResourceList // replaced, never changed
	seats       map[types.NamespacedName]*seat
	requested   v1.ResourceList // by the admitted pods
}

// New measures the machine, and limits the pods' cgroup to what they may use of it.
func New(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config, seats: map[types.NamespacedName]*seat{}, requested: v1.ResourceList{}}
	n.findAddress()
	pools, err := hugepages.Pools()
	if err != nil {
		return nil, err
	}
	return n, n.measure(ctx, pools)
}

// Run follows the hugepage pools and the node's address until ctx ends. It calls moved when the address has changed.
func (n *Node) Run(ctx context.Context, moved func()) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { n.followAddress(ctx, moved) })
	hugepages.Watch(ctx, func(pools []hugepages.Pool) {
		if err := n.measure(ctx, pools); err != nil {
			n.config.Log.Warn("Cannot follow the hugepage pools", "error", err)
		}
	})
}

// Reference is the subject of the node's events.
func (n *Node) Reference() v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.config.Name, UID: types.UID(n.config.Name)}
}

// Allocatable is what pods may request in all. The caller must not change it.
func (n *Node) Allocatable() v1.ResourceList {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.allocatable
}
