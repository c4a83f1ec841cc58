package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	nodes  = resource[v1.Node]{coreGroup, "nodes"}
	leases = resource[coordinationv1.Lease]{"/apis/coordination.k8s.io/v1", "leases"}
)

// keepNode registers the Node, keeps its labels and status true, and renews its Lease.
func (m *Member) keepNode(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	read, changed := make(chan struct{}), make(chan struct{}, 1)
	markRead := sync.OnceFunc(func() { close(read) })
	poke := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	loops.Go(func() {
		nodes.in(m.api, "").followOne(ctx, m.NodeName, func(registered *v1.Node) {
			m.registered.Store(registered)
			markRead()
			poke()
		}, outages(m.Log, "read the cluster's Node"))
	})
	select {
	case <-read:
	case <-ctx.Done():
		return
	}
	loops.Go(func() { followTable(ctx, m.Store.Nodes, func([]*v1.Node) { poke() }, func(*v1.Node, bool) { poke() }) })
	loops.Go(func() { m.renewLease(ctx) })

	var labelled map[string]string
	var retry <-chan time.Time
	for tried := outages(m.Log, "register or update the cluster's Node"); ; {
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
		local, _ := m.Store.Nodes.Get("", m.NodeName)
		switch err := m.syncNode(ctx, local, labelled); {
		case err == nil:
			labelled, retry = local.Labels, nil
			tried(nil)
		case !overtaken(err):
			retry = time.After(lastRetry)
			tried(err)
		}
	}
}

// overtaken says that a write was based on a state which the watch is about to replace.
func overtaken(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// syncNode takes the node's labels as they were last sent.
func (m *Member) syncNode(ctx context.Context, local *v1.Node, labelled map[string]string) (err error) {
	all, registered := nodes.in(m.api, ""), m.registered.Load()
	if registered == nil {
		if _, err = all.create(ctx, registration(local, m.nodeStatus(local, v1.NodeStatus{}))); err == nil {
			m.Log.Info("Registered with the cluster", "node", m.NodeName)
		}
		return err
	}
	if err := m.adoptPodCIDR(registered.Spec.PodCIDR); err != nil {
		return err
	}
	if status := m.nodeStatus(local, registered.Status); !sameOnTheWire(status, registered.Status) {
		for i, c := range status.Conditions {
			if slices.ContainsFunc(local.Status.Conditions, func(own v1.NodeCondition) bool { return own.Type == c.Type }) {
				status.Conditions[i].LastHeartbeatTime = metav1.Now()
			}
		}
		if err := patchStatus(ctx, all, registered, status); err != nil {
			return err
		}
	}
	if !maps.Equal(local.Labels, labelled) {
		_, err = all.merge(ctx, m.NodeName, fields{"metadata": fields{"labels": labelChanges(labelled, local.Labels)}})
	}
	return err
}

func labelChanges(before, after map[string]string) fields {
	changes := fields{}
	for key := range before {
		changes[key] = nil
	}
	for key, value := range after {
		changes[key] = value
	}
	return changes
}

// registration leaves out the taints that stand for conditions, which are the control plane's to set and to lift.
func registration(local *v1.Node, status v1.NodeStatus) *v1.Node {
	derived := func(taint v1.Taint) bool { return strings.HasPrefix(taint.Key, "node.kubernetes.io/") }
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: local.Name, Labels: local.Labels, Annotations: local.Annotations},
		Spec:       v1.NodeSpec{Unschedulable: local.Spec.Unschedulable, Taints: slices.DeleteFunc(slices.Clone(local.Spec.Taints), derived)},
		Status:     status,
	}
}

func (m *Member) nodeStatus(local *v1.Node, registered v1.NodeStatus) v1.NodeStatus {
	status := *local.Status.DeepCopy()
	status.DaemonEndpoints.KubeletEndpoint.Port = m.Port
	if err := m.NetworkReady(); err != nil {
		for i, c := range status.Conditions {
			if c.Type == v1.NodeReady && c.Status == v1.ConditionTrue {
				status.Conditions[i].Status, status.Conditions[i].Reason, status.Conditions[i].Message = v1.ConditionFalse, "KubeletNotReady", err.Error()
			}
		}
	}
	return mergeNodeStatus(registered, status)
}

// mergeNodeStatus lays the node's own status over the cluster's, where others add conditions and extended resources.
func mergeNodeStatus(registered, own v1.NodeStatus) v1.NodeStatus {
	status := *registered.DeepCopy()
	status.Addresses, status.NodeInfo, status.DaemonEndpoints = own.Addresses, own.NodeInfo, own.DaemonEndpoints
	status.Capacity, status.Allocatable = own.Capacity.DeepCopy(), own.Allocatable.DeepCopy()
	for name, amount := range registered.Capacity {
		if _, known := own.Capacity[name]; !known && strings.Contains(string(name), "/") {
			status.Capacity[name], status.Allocatable[name] = amount, amount
		}
	}
	for _, c := range own.Conditions {
		i := slices.IndexFunc(status.Conditions, func(last v1.NodeCondition) bool { return last.Type == c.Type })
		if i < 0 {
			status.Conditions = append(status.Conditions, c)
			continue
		}
		last := status.Conditions[i]
		c.LastHeartbeatTime, c.LastTransitionTime = last.LastHeartbeatTime, last.LastTransitionTime
		if c.Status != last.Status {
			c.LastTransitionTime = metav1.Now()
		}
		status.Conditions[i] = c
	}
	return status
}

func (m *Member) renewLease(ctx context.Context) {
	tried := outages(m.Log, "renew the node's Lease")
	for pause := time.Duration(0); sleep(ctx, pause); {
		pause = min(time.Second, m.LeaseDuration/4)
		registered := m.registered.Load()
		if registered == nil {
			continue
		}
		err := m.touchLease(ctx, registered)
		if tried(err); err == nil {
			pause = m.LeaseDuration / 4
		} else if !answered(err) {
			m.identity.link.hangUp() // or the watches would wait on a dead connection
		}
	}
}

func (m *Member) touchLease(ctx context.Context, owner *v1.Node) error {
	all := leases.in(m.api, v1.NamespaceNodeLease)
	spec := coordinationv1.LeaseSpec{
		HolderIdentity: &m.NodeName, LeaseDurationSeconds: new(int32(m.LeaseDuration / time.Second)), RenewTime: new(metav1.NowMicro()),
	}
	_, err := all.merge(ctx, m.NodeName, fields{"spec": spec})
	if apierrors.IsNotFound(err) {
		meta := metav1.ObjectMeta{Name: m.NodeName, OwnerReferences: ownedBy(owner)}
		_, err = all.create(ctx, &coordinationv1.Lease{ObjectMeta: meta, Spec: spec})
	}
	return err
}

func ownedBy(node *v1.Node) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}}
}
