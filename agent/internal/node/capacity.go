package node

import (
	"context"
	"fmt"
	"maps"
	goruntime "runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/hugepages"
)

// resourcePID can be reserved and is limited, but no pod requests it.
const resourcePID v1.ResourceName = "pid"

// remeasureAfter is the wait after a failure to measure the node or to limit its pods.
const remeasureAfter = 5 * time.Second

// followCapacity measures at once, when a hugepage pool has changed, and for as long as that fails.
func (n *Node) followCapacity(ctx context.Context, resized <-chan []hugepages.Pool) {
	var pools []hugepages.Pool
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case pools = <-resized:
		case <-again:
		}
		err := n.measure(ctx, pools)
		if err == nil || ctx.Err() != nil {
			again = nil
			continue
		}
		if again == nil {
			n.announce(v1.EventTypeWarning, "FailedNodeAllocatableEnforcement", "Cannot limit all pods together, and will keep trying: "+err.Error())
		}
		again = time.After(remeasureAfter)
	}
}

// measure publishes the node's resources even if the pods' cgroup cannot be limited to them.
func (n *Node) measure(ctx context.Context, pools []hugepages.Pool) error {
	capacity, err := n.capacity(pools)
	if err != nil {
		return fmt.Errorf("measure the node: %w", err)
	}
	forPods := remainder(capacity, n.config.Reserved)
	err = n.config.Cgroups.SetNode(ctx, forPods)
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
	return err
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

// ValidateExtendedResources finds the faults in the resources that a node is said to have.
func ValidateExtendedResources(resources v1.ResourceList, path *field.Path) (faults field.ErrorList) {
	const most = 1_000_000_000_000_000 // sums are taken in thousandths
	for _, name := range namesOf(resources) {
		domain, _, hasDomain := strings.Cut(string(name), "/")
		if !hasDomain || strings.HasSuffix(domain, "kubernetes.io") || len(validation.IsQualifiedName(string(name))) > 0 {
			faults = append(faults, field.Invalid(path, name, "must be a name in a domain of your own, such as example.com/camera"))
		}
		if amount := resources[name]; amount.Sign() < 0 || amount.CmpInt64(most) > 0 || amount.MilliValue()%1000 != 0 {
			faults = append(faults, field.Invalid(path.Key(string(name)), amount.String(), "must be a whole number, up to 1P"))
		}
	}
	return faults
}
