package workload

import (
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/minilet/minilet/agent/internal/node"
	"github.com/minilet/minilet/agent/internal/store"
)

// maxActiveJobs keeps a CronJob whose Jobs never end from filling the agent's memory.
const maxActiveJobs = 100

// A cronJob holds its Jobs, so that one write both spends a time and makes its Job.
type cronJob struct {
	declared[*batchv1.CronJob]
	Jobs          []*job       `json:"jobs,omitempty"` // the oldest is first
	Schedule      string       `json:"schedule"`       // as at the last step, to tell an edit by
	TimeZone      *string      `json:"timeZone,omitempty"`
	Elapsed       elapsed      `json:"spent"` // the times that must not fire again
	LastScheduled *metav1.Time `json:"lastScheduled,omitempty"`
	LastSucceeded *metav1.Time `json:"lastSucceeded,omitempty"`
}

func (c *cronJob) setObject(object store.Object) {
	c.declared.setObject(object)
	for _, j := range c.Jobs {
		j.setObject(scheduledJob(j))
	}
}

// scheduledJob makes the object of a CronJob's Job from its state.
func scheduledJob(j *job) *batchv1.Job {
	return &batchv1.Job{TypeMeta: metav1.TypeMeta{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job"}, ObjectMeta: *j.Metadata, Spec: *j.Spec}
}

// followSchedule lets a schedule count from when it is written: the times that it would have had before were not missed.
func (c *cronJob) followSchedule(p *pass) {
	spec := &c.Object.Spec
	if len(c.Elapsed) == 0 {
		c.Elapsed = c.Elapsed.through(c.Object.CreationTimestamp.Time)
	} else if c.Schedule != spec.Schedule || !ptr.Equal(c.TimeZone, spec.TimeZone) {
		c.Elapsed = c.Elapsed.through(p.stamp().Time)
	}
	c.Schedule, c.TimeZone = spec.Schedule, spec.TimeZone
}

func unfinished(j *job) bool { return j.finished() == nil }

func (c *cronJob) step(p *pass) []store.Object {
	c.followSchedule(p)
	c.deleteJobs(p, func(j *job) bool { return j.Object.UID == p.command.job })
	jobs := map[*job]*batchv1.Job{}
	for _, j := range c.Jobs {
		jobs[j] = j.advance(p, true)
	}
	if j := c.startIfDue(p); j != nil {
		jobs[j] = j.advance(p, true)
	}
	c.keepHistory(p)

	shown := *c.Object
	shown.Status = batchv1.CronJobStatus{LastScheduleTime: c.LastScheduled, LastSuccessfulTime: c.LastSucceeded}
	var objects []store.Object
	for _, j := range c.Jobs {
		if objects = append(objects, jobs[j]); unfinished(j) {
			shown.Status.Active = append(shown.Status.Active, store.Reference(j.Object))
		}
	}
	return append(objects, &shown)
}

// startIfDue starts a Job for the last time that is due, if there is one and it may run.
func (c *cronJob) startIfDue(p *pass) *job {
	spec := &c.Object.Spec
	times, err := parseSchedule(spec)
	if err != nil { // it was valid when it was declared, but the zones may have changed since
		p.warn(c.Object, "UnparseableSchedule", err.Error())
		return nil
	}
	if *spec.Suspend {
		return nil
	}
	due := times.lastDue(c.Elapsed[c.Elapsed.at(p.now)].To, p.now)
	running := len(slices.DeleteFunc(slices.Clone(c.Jobs), func(j *job) bool { return !unfinished(j) }))
	if running > 0 && spec.ConcurrencyPolicy == batchv1.ForbidConcurrent {
		return nil // until it has finished
	}
	if !due.IsZero() {
		c.Elapsed = c.Elapsed.through(due)
	}
	p.reached(times.next(c.Elapsed[c.Elapsed.at(p.now)].To))
	switch deadline := spec.StartingDeadlineSeconds; {
	case due.IsZero():
	case deadline != nil && p.stamp().Sub(due) > seconds(*deadline):
		p.warn(c.Object, "MissSchedule", "Missed scheduled time to start a job: "+due.Format(time.RFC3339))
	case running >= maxActiveJobs:
		p.warn(c.Object, "TooManyJobs", fmt.Sprintf("Not starting a job, as %d are still active; set concurrencyPolicy or activeDeadlineSeconds", running))
	default:
		return c.start(p, due)
	}
	return nil
}

func (c *cronJob) start(p *pass, due time.Time) *job {
	if c.Object.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent {
		c.deleteJobs(p, unfinished)
	}
	// Kubernetes counts in minutes, which is too coarse for "@every 10s".
	serial := due.Unix()
	if serial%60 == 0 {
		serial /= 60
	}
	template, name := c.Object.Spec.JobTemplate, fmt.Sprintf("%s-%d", c.Object.Name, serial)
	j := &job{Spec: &template.Spec, Metadata: &metav1.ObjectMeta{
		Name: name, Namespace: c.Object.Namespace, UID: derivedUID(c.Object.UID, name), CreationTimestamp: p.stamp(), Generation: 1,
		Labels: template.Labels, Annotations: with(template.Annotations, batchv1.CronJobScheduledTimestampAnnotation, due.Format(time.RFC3339)),
		OwnerReferences: controlledBy(c.Object),
	}}
	j.setObject(scheduledJob(j))
	c.Jobs, c.LastScheduled = append(c.Jobs, j), new(metav1.NewTime(due))
	p.inform(c.Object, "SuccessfulCreate", "Created job "+name)
	return j
}

func (c *cronJob) keepHistory(p *pass) {
	room := map[batchv1.JobConditionType]int32{
		batchv1.JobComplete: *c.Object.Spec.SuccessfulJobsHistoryLimit, batchv1.JobFailed: *c.Object.Spec.FailedJobsHistoryLimit,
	}
	surplus := map[*job]bool{}
	for _, j := range slices.Backward(c.Jobs) {
		end := j.finished()
		if end == nil {
			continue
		}
		if end.Type == batchv1.JobComplete && (c.LastSucceeded == nil || c.LastSucceeded.Before(&end.LastTransitionTime)) {
			c.LastSucceeded = &end.LastTransitionTime
		}
		room[end.Type]--
		surplus[j] = room[end.Type] < 0 || j.expired(p)
	}
	c.deleteJobs(p, func(j *job) bool { return surplus[j] })
}

func (c *cronJob) deleteJobs(p *pass, chosen func(*job) bool) {
	for _, j := range c.Jobs {
		if chosen(j) {
			p.inform(c.Object, "SuccessfulDelete", "Deleted job "+j.Object.Name)
		}
	}
	c.Jobs = slices.DeleteFunc(c.Jobs, chosen)
}

// An edit of a CronJob replaces no pod.
func (*cronJob) reserved(*pass) node.Reservation { return node.Reservation{} }

func (c *cronJob) dependents() (jobs []store.Object) {
	for _, j := range c.Jobs {
		jobs = append(jobs, j.Object)
	}
	return jobs
}

func (c *cronJob) podSets() (sets []*podSet) {
	for _, j := range c.Jobs {
		sets = append(sets, &j.podSet)
	}
	return sets
}

func (c *cronJob) children() (jobs []workload) {
	for _, j := range c.Jobs {
		j.Metadata, j.Object.OwnerReferences = nil, nil
		jobs = append(jobs, j)
	}
	return jobs
}

func (c *cronJob) pods() (pods []*v1.Pod) {
	for _, j := range c.Jobs {
		pods = append(pods, j.pods()...)
	}
	return pods
}
