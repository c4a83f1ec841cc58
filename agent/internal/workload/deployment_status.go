package workload

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

// kubectl knows these reasons of the Progressing condition.
const (
	reasonUpdating = "ReplicaSetUpdated"
	reasonComplete = "NewReplicaSetAvailable"
	reasonTimedOut = "ProgressDeadlineExceeded"
	reasonPaused   = "DeploymentPaused"
)

// progress is the furthest that the rollout of the latest revision has come. Pods that flap do not move it.
type progress struct {
	At        metav1.Time `json:"at,omitzero"`
	Updated   int32       `json:"updated,omitempty"`
	Available int32       `json:"available,omitempty"`
	Complete  bool        `json:"complete,omitempty"`
}

func (d *deployment) withStatus(p *pass, b bounds, stages podStages) []store.Object {
	d.updateAvailable(p, b, stages)
	d.updateProgressing(p, b, stages)
	d.updateReplicaFailure(p)

	shown, all := *d.Object, d.replicaStatus(allMembers, stages)
	if latest := d.latest(); latest.Hash != "" {
		shown.Annotations = with(shown.Annotations, revisionAnnotation, strconv.Itoa(latest.Number))
	}
	// A dropped pod is a replica until its worker shows that it stops. Until then it gets traffic, and whoever waits for
	// the rollout must wait on.
	dropped := d.terminating(p)
	stopping := slices.DeleteFunc(slices.Clone(dropped), func(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil })
	shown.Status = appsv1.DeploymentStatus{
		ObservedGeneration: shown.Generation, Conditions: slices.Clone(d.Conditions),
		Replicas: all.Replicas + int32(len(dropped)-len(stopping)), ReadyReplicas: all.ReadyReplicas, AvailableReplicas: all.AvailableReplicas,
		UnavailableReplicas: max(all.Replicas, b.replicas) - all.AvailableReplicas, TerminatingReplicas: new(int32(len(stopping))),
	}
	var objects []store.Object
	for _, r := range d.Revisions {
		set := d.replicaSet(r)
		set.Status = d.replicaStatus(inRevision(r.Hash), stages)
		set.Status.ObservedGeneration = set.Generation
		objects = append(objects, set)
	}
	// While paused, the template may have no revision yet.
	if r := d.find(d.template()); r >= 0 {
		shown.Status.UpdatedReplicas = d.count(inRevision(d.Revisions[r].Hash))
	}
	return append(objects, &shown)
}

func (d *deployment) updateAvailable(p *pass, b bounds, stages podStages) {
	if d.count(stages.atLeast(available)) >= b.minAvailable() {
		d.setCondition(p, appsv1.DeploymentAvailable, v1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.")
	} else {
		d.setCondition(p, appsv1.DeploymentAvailable, v1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
	}
}

func (d *deployment) updateProgressing(p *pass, b bounds, stages podStages) {
	latest, best := inRevision(d.latest().Hash), &d.Progress
	updated, serving := d.count(latest), d.count(latest.and(stages.atLeast(available)))
	if best.At.IsZero() || best.At.After(p.now) || updated > best.Updated || serving > best.Available {
		best.At, best.Updated, best.Available = p.stamp(), max(updated, best.Updated), max(serving, best.Available)
	}
	set := fmt.Sprintf("ReplicaSet %q", revisionName(d.Object, d.latest().Hash))
	switch {
	case d.Object.Spec.Paused:
		*best = progress{}
		d.setCondition(p, appsv1.DeploymentProgressing, v1.ConditionUnknown, reasonPaused, "Deployment is paused")
	case best.Complete || serving == b.replicas && d.count(allMembers) == b.replicas:
		best.Complete = true
		d.setCondition(p, appsv1.DeploymentProgressing, v1.ConditionTrue, reasonComplete, set+" has successfully progressed.")
	case !d.timedOut(p):
		d.setCondition(p, appsv1.DeploymentProgressing, v1.ConditionTrue, reasonUpdating, set+" is progressing.")
	default:
		message := set + " has timed out progressing." + d.describeDelay(p, stages)
		if d.setCondition(p, appsv1.DeploymentProgressing, v1.ConditionFalse, reasonTimedOut, message) {
			p.warn(d.Object, reasonTimedOut, message)
		}
	}
}

// timedOut gives a rollout its time again if that ran out while the agent was down, since nothing could move it then.
// It does not take back a verdict from before.
func (d *deployment) timedOut(p *pass) bool {
	allowed := seconds(*d.Object.Spec.ProgressDeadlineSeconds)
	deadline := d.Progress.At.Add(allowed)
	judged := slices.ContainsFunc(d.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Reason == reasonTimedOut })
	if deadline.Before(p.resumed) && !judged {
		deadline = p.resumed.Add(allowed)
	}
	return p.reached(deadline)
}

// describeDelay says which new pod the rollout waits for, and what serves meanwhile.
func (d *deployment) describeDelay(p *pass, stages podStages) (text string) {
	latest, serving := inRevision(d.latest().Hash), stages.atLeast(available)
	if obstacle := p.obstacle(); obstacle != "" {
		text = " The new pods cannot start: " + strings.TrimSuffix(obstacle, ".") + "."
	} else if i := slices.IndexFunc(d.Members, latest.and(serving.others())); i >= 0 {
		text = fmt.Sprintf(" Pod %s is not available; describe it to see why.", d.Members[i].Name)
	} else if len(d.terminating(p)) > 0 {
		text = " Old pods have not stopped yet."
	}
	if old := d.count(latest.others().and(serving)); old > 0 {
		text += fmt.Sprintf(" Old pods still serving: %d.", old)
	}
	return text
}

func (d *deployment) updateReplicaFailure(p *pass) {
	message := d.unschedulable(p)
	if message == "" {
		d.Conditions = slices.DeleteFunc(d.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == appsv1.DeploymentReplicaFailure })
		return
	}
	reason := reasonNoRoom
	if obstacle := p.obstacle(); obstacle != "" {
		reason, message = reasonSurgeBlocked, message+" No old pod stops for it: "+obstacle
	}
	if d.setCondition(p, appsv1.DeploymentReplicaFailure, v1.ConditionTrue, reason, message) {
		p.warn(d.Object, reason, message)
	}
}

// setCondition says whether the reason is new.
func (d *deployment) setCondition(p *pass, kind appsv1.DeploymentConditionType, status v1.ConditionStatus, reason, message string) bool {
	i := slices.IndexFunc(d.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Type == kind })
	if i < 0 {
		i, d.Conditions = len(d.Conditions), append(d.Conditions, appsv1.DeploymentCondition{Type: kind})
	}
	c := &d.Conditions[i]
	if c.Status != status {
		c.LastTransitionTime = p.stamp()
	}
	isNew := c.Reason != reason
	if isNew || c.Message != message {
		c.LastUpdateTime = p.stamp()
	}
	c.Status, c.Reason, c.Message = status, reason, message
	return isNew
}
