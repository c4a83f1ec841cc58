package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// The reasons of a ReplicaFailure condition.
const (
	reasonNoRoom       = "FailedCreate"
	reasonSurgeBlocked = "SurgeBlocked"
)

// keep holds the number of pods. Only those that it adds get the template as it is now.
func (c *crew) keep(p *pass, owner store.Object, template v1.PodTemplateSpec, replicas, minReadySeconds int32) appsv1.ReplicaSetStatus {
	health := c.muster(p, minReadySeconds)
	c.revise(p, template)
	c.dismiss(c.count(everyone)-replicas, everyone, health)
	for range replicas - c.count(everyone) {
		p.note(owner, "SuccessfulCreate", "Created pod: "+c.hire(owner, owner.GetName(), c.latest().Hash).Name)
	}
	c.forgetRevisions(0)
	status := c.replicaStatus(everyone, health)
	status.ObservedGeneration, status.TerminatingReplicas = owner.GetGeneration(), new(int32(len(c.leaving(p))))
	if message := c.refusal(p); message != "" {
		status.Conditions = []appsv1.ReplicaSetCondition{
			{Type: appsv1.ReplicaSetReplicaFailure, Status: v1.ConditionTrue, Reason: reasonNoRoom, Message: message},
		}
	}
	return status
}

func (c *crew) replicaStatus(g group, health census) appsv1.ReplicaSetStatus {
	return appsv1.ReplicaSetStatus{
		Replicas: c.count(g), FullyLabeledReplicas: c.count(g),
		ReadyReplicas: c.count(g.and(health.atLeast(ready))), AvailableReplicas: c.count(g.and(health.atLeast(available))),
	}
}

type replicaSet struct {
	declared[*appsv1.ReplicaSet]
	crew
}

func (s *replicaSet) step(p *pass) []store.Object {
	shown := *s.Object
	shown.Status = s.keep(p, s.Object, shown.Spec.Template, *shown.Spec.Replicas, shown.Spec.MinReadySeconds)
	return []store.Object{&shown}
}

func (s *replicaSet) pods() []*v1.Pod { return s.makePods(s.Object, nil) }

type replicationController struct {
	declared[*v1.ReplicationController]
	crew
}

func (r *replicationController) step(p *pass) []store.Object {
	shown := *r.Object
	status := r.keep(p, r.Object, *shown.Spec.Template, *shown.Spec.Replicas, shown.Spec.MinReadySeconds)
	shown.Status = v1.ReplicationControllerStatus{
		ObservedGeneration: status.ObservedGeneration, Replicas: status.Replicas, FullyLabeledReplicas: status.FullyLabeledReplicas,
		ReadyReplicas: status.ReadyReplicas, AvailableReplicas: status.AvailableReplicas,
	}
	for _, c := range status.Conditions {
		shown.Status.Conditions = append(shown.Status.Conditions, v1.ReplicationControllerCondition{
			Type: v1.ReplicationControllerReplicaFailure, Status: c.Status, Reason: c.Reason, Message: c.Message,
		})
	}
	return []store.Object{&shown}
}

func (r *replicationController) pods() []*v1.Pod { return r.makePods(r.Object, nil) }
