package workload

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

type daemonSet struct {
	declared[*appsv1.DaemonSet]
	crew
}

func (d *daemonSet) step(p *pass) []store.Object {
	spec := &d.Object.Spec
	health := d.muster(p, spec.MinReadySeconds)
	d.revise(p, spec.Template)
	mayStart, mayStay := d.placement(p)

	var vacancies int32
	switch rolling := spec.UpdateStrategy.RollingUpdate; {
	case !mayStay:
		d.dismissAll(everyone)
	case !mayStart:
	case spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType:
		d.dismiss(d.count(everyone)-1, everyone, health)
		vacancies = d.vacancy(p)
	case portion(rolling.MaxSurge, 1, true) > 0:
		vacancies = d.roll(bounds{replicas: 1, surge: 1}, d.witnessed(p, health, spec.MinReadySeconds))
	default:
		d.dismissAll(of(d.latest().Hash).others())
		vacancies = d.vacancy(p)
	}
	for range vacancies {
		p.note(d.Object, "SuccessfulCreate", "Created pod: "+d.hire(d.Object, d.Object.Name, d.latest().Hash).Name)
	}
	d.forgetRevisions(*spec.RevisionHistoryLimit)

	shown := *d.Object
	shown.Status = d.status(p, mayStart, health)
	return []store.Object{&shown}
}

// vacancy is 1 once the node has no pod of the set, not even one that is stopping.
func (d *daemonSet) vacancy(p *pass) int32 {
	if len(d.Members)+len(p.pods) == 0 {
		return 1
	}
	return 0
}

// placement says whether the node is one for a new pod, and for one that runs, which a NoSchedule taint leaves alone.
func (d *daemonSet) placement(p *pass) (mayStart, mayStay bool) {
	spec := d.Object.Spec.Template.Spec
	spec.Tolerations = daemonTolerations(&spec)
	mayStart = p.matches(&spec)
	spec.Tolerations = append(spec.Tolerations, v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoSchedule})
	return mayStart, p.matches(&spec)
}

// daemonTolerations returns a spec's tolerations, and those that Kubernetes gives every daemon.
func daemonTolerations(spec *v1.PodSpec) []v1.Toleration {
	tolerations := slices.Clone(spec.Tolerations)
	add := func(effect v1.TaintEffect, keys ...string) {
		for _, key := range keys {
			added := v1.Toleration{Key: key, Operator: v1.TolerationOpExists, Effect: effect}
			tolerations = append(slices.DeleteFunc(tolerations, func(t v1.Toleration) bool { return t.MatchToleration(&added) }), added)
		}
	}
	add(v1.TaintEffectNoExecute, v1.TaintNodeNotReady, v1.TaintNodeUnreachable)
	add(v1.TaintEffectNoSchedule, v1.TaintNodeDiskPressure, v1.TaintNodeMemoryPressure, v1.TaintNodePIDPressure, v1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		add(v1.TaintEffectNoSchedule, v1.TaintNodeNetworkUnavailable)
	}
	return tolerations
}

// status counts nodes, of which there is one, and judges it by its oldest pod.
func (d *daemonSet) status(p *pass, desired bool, health census) appsv1.DaemonSetStatus {
	status := appsv1.DaemonSetStatus{ObservedGeneration: d.Object.Generation}
	oldest := crew{Members: d.Members[:min(len(d.Members), 1)]}
	if !desired {
		status.NumberMisscheduled = oldest.count(everyone)
		return status
	}
	status.DesiredNumberScheduled, status.CurrentNumberScheduled = 1, oldest.count(everyone)
	status.UpdatedNumberScheduled = oldest.count(of(d.latest().Hash))
	status.NumberReady, status.NumberAvailable = oldest.count(health.atLeast(ready)), oldest.count(health.atLeast(available))
	status.NumberUnavailable = 1 - status.NumberAvailable
	if message := d.refusal(p); message != "" {
		reason := reasonNoRoom
		if len(d.Members) > 1 {
			reason = reasonSurgeBlocked
		}
		status.Conditions = []appsv1.DaemonSetCondition{{Type: "ReplicaFailure", Status: v1.ConditionTrue, Reason: reason, Message: message}}
	}
	return status
}

func (d *daemonSet) pods() []*v1.Pod {
	return d.makePods(d.Object, func(m member, pod *v1.Pod) {
		pod.Labels = with(pod.Labels, appsv1.ControllerRevisionHashLabelKey, m.Revision)
		pod.Labels["pod-template-generation"] = strconv.Itoa(d.revision(m.Revision).Number)
		pod.Spec.Tolerations = daemonTolerations(&pod.Spec)
	})
}
