package node

import (
	"context"
	"fmt"
	"maps"
	goruntime "runtime"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/hugepages"
)

// resourcePID can be reserved and is limited, but no pod requests it.
const resourcePID v1.ResourceName = "pid"

func (n *Node) measure(ctx context.Context, pools []hugepages.Pool) error {
	capacity, err := n.capacity(pools)
	if err != nil {
		return fmt.Errorf("measure the node: %w", err)
	}
	forPods := remainder(capacity, n.config.Reserved)
	if err := n.config.Cgroups.SetNode(ctx, forPods); err != nil {
		return err
	}
	var inPools int64
	for _, pool := range pools {
		inPools += pool.Total * pool.PageSize
	}
	allocatable := remainder(forPods, v1.ResourceList{v1.ResourceMemory: bytes(inPools)})
	if n.config.Withheld != nil {
		allocatable = remainder(allocatable, n.config.Withheld(capacity))
	}
	delete(capacity, resourcePID)
	delete(allocatable, resourcePID)
	n.update(func() { n.status.Capacity, n.status.Allocatable = capacity, allocatable })
	return nil
}

func (n *Node) capacity(pools []hugepages.Pool) (v1.ResourceList, error) {
	host, err := n.config.Cgroups.HostUsage()
	if err != nil {
		return nil, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(n.config.StateDir, &disk); err != nil {
		return nil, err
	}
	capacity := hugepages.Capacity(pools)
	maps.Copy(capacity, n.config.Extended)
	capacity[v1.ResourceCPU] = count(int64(goruntime.NumCPU()))
	capacity[v1.ResourceMemory] = bytes(host.Memory.Limit)
	capacity[v1.ResourceEphemeralStorage] = bytes(int64(disk.Blocks) * disk.Frsize)
	capacity[v1.ResourcePods] = count(n.config.MaxPods)
	capacity[resourcePID] = count(host.PidLimit)
	return capacity, nil
}
