package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/store"
)

// workloadColumns puts the name before a workload's own columns, and what it runs after them.
func workloadColumns[T store.Object](runs func(T) (*v1.PodTemplateSpec, *metav1.LabelSelector), own ...column[T]) []column[T] {
	ofContainers := func(field func(v1.Container) string) func(T) string {
		return func(object T) string {
			var values []string
			if template, _ := runs(object); template != nil {
				for _, c := range template.Spec.Containers {
					values = append(values, field(c))
				}
			}
			return strings.Join(values, ",")
		}
	}
	return slices.Concat([]column[T]{nameColumn[T]()}, own, []column[T]{
		ageColumn[T](),
		{"Containers", wide, ofContainers(func(c v1.Container) string { return c.Name })},
		{"Images", wide, ofContainers(func(c v1.Container) string { return c.Image })},
		{"Selector", wide, func(object T) string { _, selector := runs(object); return metav1.FormatLabelSelector(selector) }},
	})
}

func readyOf(ready int32, desired *int32) string {
	return fmt.Sprintf("%d/%d", ready, ptr.Deref(desired, 1))
}

func deploymentKind(table *store.Table[*appsv1.Deployment]) servedKind {
	type deployment = *appsv1.Deployment
	return &kind[deployment]{
		table: table, plural: "deployments", shortNames: []string{"deploy"}, categories: inAll, namespaced: true, scalable: true,
		columns: workloadColumns(
			func(d deployment) (*v1.PodTemplateSpec, *metav1.LabelSelector) {
				return &d.Spec.Template, d.Spec.Selector
			},
			column[deployment]{"Ready", always, func(d deployment) string { return readyOf(d.Status.ReadyReplicas, d.Spec.Replicas) }},
			countColumn("Up-to-date", func(d deployment) int32 { return d.Status.UpdatedReplicas }),
			countColumn("Available", func(d deployment) int32 { return d.Status.AvailableReplicas }),
		),
	}
}

func replicaSetKind(table *store.Table[*appsv1.ReplicaSet]) servedKind {
	type set = *appsv1.ReplicaSet
	return &kind[set]{
		table: table, plural: "replicasets", shortNames: []string{"rs"}, categories: inAll, namespaced: true, scalable: true,
		columns: workloadColumns(
			func(s set) (*v1.PodTemplateSpec, *metav1.LabelSelector) { return &s.Spec.Template, s.Spec.Selector },
			countColumn("Desired", func(s set) int32 { return ptr.Deref(s.Spec.Replicas, 1) }),
			countColumn("Current", func(s set) int32 { return s.Status.Replicas }),
			countColumn("Ready", func(s set) int32 { return s.Status.ReadyReplicas }),
		),
	}
}

func replicationControllerKind(table *store.Table[*v1.ReplicationController]) servedKind {
	type controller = *v1.ReplicationController
	return &kind[controller]{
		table: table, plural: "replicationcontrollers", shortNames: []string{"rc"}, categories: inAll, namespaced: true, scalable: true,
		columns: workloadColumns(
			func(c controller) (*v1.PodTemplateSpec, *metav1.LabelSelector) {
				return c.Spec.Template, metav1.SetAsLabelSelector(c.Spec.Selector)
			},
			countColumn("Desired", func(c controller) int32 { return ptr.Deref(c.Spec.Replicas, 1) }),
			countColumn("Current", func(c controller) int32 { return c.Status.Replicas }),
			countColumn("Ready", func(c controller) int32 { return c.Status.ReadyReplicas }),
		),
	}
}

func daemonSetKind(table *store.Table[*appsv1.DaemonSet]) servedKind {
	type set = *appsv1.DaemonSet
	return &kind[set]{
		table: table, plural: "daemonsets", shortNames: []string{"ds"}, categories: inAll, namespaced: true,
		columns: workloadColumns(
			func(s set) (*v1.PodTemplateSpec, *metav1.LabelSelector) { return &s.Spec.Template, s.Spec.Selector },
			countColumn("Desired", func(s set) int32 { return s.Status.DesiredNumberScheduled }),
			countColumn("Current", func(s set) int32 { return s.Status.CurrentNumberScheduled }),
			countColumn("Ready", func(s set) int32 { return s.Status.NumberReady }),
			countColumn("Up-to-date", func(s set) int32 { return s.Status.UpdatedNumberScheduled }),
			countColumn("Available", func(s set) int32 { return s.Status.NumberAvailable }),
			column[set]{"Node Selector", always, func(s set) string { return labels.FormatLabels(s.Spec.Template.Spec.NodeSelector) }},
		),
	}
}

func statefulSetKind(table *store.Table[*appsv1.StatefulSet]) servedKind {
	type set = *appsv1.StatefulSet
	columns := workloadColumns(
		func(s set) (*v1.PodTemplateSpec, *metav1.LabelSelector) { return &s.Spec.Template, s.Spec.Selector },
		column[set]{"Ready", always, func(s set) string { return readyOf(s.Status.ReadyReplicas, s.Spec.Replicas) }},
	)
	return &kind[set]{
		table: table, plural: "statefulsets", shortNames: []string{"sts"}, categories: inAll, namespaced: true, scalable: true,
		columns: columns[:len(columns)-1], // Kubernetes shows no selector for this kind
	}
}

func jobKind(table *store.Table[*batchv1.Job]) servedKind {
	type job = *batchv1.Job
	return &kind[job]{
		table: table, plural: "jobs", categories: inAll, namespaced: true,
		fields: map[string]func(job) string{"status.successful": func(j job) string { return strconv.Itoa(int(j.Status.Succeeded)) }},
		columns: workloadColumns(
			func(j job) (*v1.PodTemplateSpec, *metav1.LabelSelector) { return &j.Spec.Template, j.Spec.Selector },
			column[job]{"Status", always, jobStatus},
			column[job]{"Completions", always, jobCompletions},
			column[job]{"Duration", always, jobDuration},
		),
	}
}

func jobStatus(j *batchv1.Job) string {
	for _, state := range []batchv1.JobConditionType{
		batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet,
	} {
		if slices.ContainsFunc(j.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == state && c.Status == v1.ConditionTrue }) {
			return string(state)
		}
	}
	return "Running"
}

func jobCompletions(j *batchv1.Job) string {
	completions := readyOf(j.Status.Succeeded, j.Spec.Completions)
	if parallelism := ptr.Deref(j.Spec.Parallelism, 1); j.Spec.Completions == nil && parallelism > 1 {
		return fmt.Sprintf("%s of %d", completions, parallelism)
	}
	return completions
}

func jobDuration(j *batchv1.Job) string {
	if j.Status.StartTime == nil {
		return ""
	}
	end := ptr.Deref(j.Status.CompletionTime, metav1.NewTime(time.Now()))
	return duration.HumanDuration(end.Sub(j.Status.StartTime.Time))
}

func cronJobKind(table *store.Table[*batchv1.CronJob]) servedKind {
	type cronJob = *batchv1.CronJob
	return &kind[cronJob]{
		table: table, plural: "cronjobs", shortNames: []string{"cj"}, categories: inAll, namespaced: true,
		columns: workloadColumns(
			func(c cronJob) (*v1.PodTemplateSpec, *metav1.LabelSelector) {
				return &c.Spec.JobTemplate.Spec.Template, c.Spec.JobTemplate.Spec.Selector
			},
			column[cronJob]{"Schedule", always, func(c cronJob) string { return c.Spec.Schedule }},
			column[cronJob]{"Timezone", always, func(c cronJob) string { return valueOr(c.Spec.TimeZone, none) }},
			column[cronJob]{"Suspend", always, func(c cronJob) string {
				if ptr.Deref(c.Spec.Suspend, false) {
					return "True"
				}
				return "False"
			}},
			column[cronJob]{"Active", always, func(c cronJob) string { return strconv.Itoa(len(c.Status.Active)) }},
			column[cronJob]{"Last Schedule", always, func(c cronJob) string {
				if c.Status.LastScheduleTime == nil {
					return none
				}
				return age(*c.Status.LastScheduleTime)
			}},
		),
	}
}
