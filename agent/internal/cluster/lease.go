package cluster

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var leases = resourceOf[coordinationv1.Lease](coordinationv1.SchemeGroupVersion, "leases")

func (m *Member) renewLease(ctx context.Context) {
	tried := logOutages(m.Log, "renew the node's Lease")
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
			m.identity.link.closeAll() // or the watches would wait on a dead connection
		}
	}
}

func (m *Member) touchLease(ctx context.Context, owner *v1.Node) error {
	all := leases.in(m.api, v1.NamespaceNodeLease)
	spec := coordinationv1.LeaseSpec{
		HolderIdentity: &m.NodeName, LeaseDurationSeconds: new(int32(m.LeaseDuration / time.Second)), RenewTime: new(metav1.NowMicro()),
	}
	err := all.merge(ctx, m.NodeName, fields{"spec": spec})
	if apierrors.IsNotFound(err) {
		meta := metav1.ObjectMeta{Name: m.NodeName, OwnerReferences: ownedBy(owner)}
		_, err = all.create(ctx, &coordinationv1.Lease{ObjectMeta: meta, Spec: spec})
	}
	return err
}
