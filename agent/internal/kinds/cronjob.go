package kinds

import (
	"math"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a CronJob's time zone must not depend on what the host has installed

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func init() {
	register(Kind{
		GroupVersionKind: batchv1.SchemeGroupVersion.WithKind("CronJob"),
		Plural:           "cronjobs", ShortNames: []string{"cj"}, Categories: inAll,
		Namespaced: true, History: shortHistory,
	}, rules[*batchv1.CronJob]{
		support: supportTable{
			"CronJobSpec": {honoured(`schedule timeZone jobTemplate concurrencyPolicy startingDeadlineSeconds suspend
		successfulJobsHistoryLimit failedJobsHistoryLimit`)},
			"JobTemplateSpec": {honoured("metadata spec")},
		},
		validate: (*Validator).cronJob,
		pods: func(c *batchv1.CronJob) Pods {
			return templatePods(specPath.Child("jobTemplate", "spec"), &c.Spec.JobTemplate.Spec.Template, 0)
		},
		listing: cronJobListing(),
	})
}

func (v *Validator) cronJob(cronJob *batchv1.CronJob) {
	const maxName = 52 // leaves room in a label for the time of a run
	spec := &cronJob.Spec
	setIfZero(&spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	setIfZero(&spec.Suspend, new(false))
	setIfZero(&spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	setIfZero(&spec.FailedJobsHistoryLimit, new(int32(1)))

	v.nameLength(cronJob.Name, maxName)
	v.matches(specPath.Child("schedule"), spec.Schedule, isSchedule)
	if spec.TimeZone != nil {
		v.matches(specPath.Child("timeZone"), *spec.TimeZone, isTimeZone)
	}
	oneOf(v, specPath.Child("concurrencyPolicy"), spec.ConcurrencyPolicy,
		batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	within(v, specPath.Child("startingDeadlineSeconds"), spec.StartingDeadlineSeconds, 0, math.MaxInt32)
	v.nonNegative(specPath.Child("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit)
	v.nonNegative(specPath.Child("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit)

	path := specPath.Child("jobTemplate")
	if spec.JobTemplate.Name == cronJob.Name { // as `kubectl create cronjob` has it, and as the Jobs' names do begin
		spec.JobTemplate.Name = ""
	}
	v.templateMetadata(&spec.JobTemplate.ObjectMeta, path.Child("metadata"))
	v.jobSpec(&spec.JobTemplate.Spec, path.Child("spec"))
	if isTrue(spec.JobTemplate.Spec.ManualSelector) {
		v.Fail(path.Child("spec", "manualSelector"), "must not be set in a CronJob")
	}
}

func isSchedule(value string) []string {
	if strings.Contains(value, "TZ") {
		return []string{"a time zone belongs in spec.timeZone"}
	}
	if _, err := cron.ParseStandard(value); err != nil {
		return []string{err.Error()}
	}
	return nil
}

func isTimeZone(value string) []string {
	if _, err := time.LoadLocation(value); err != nil || strings.EqualFold(value, "Local") {
		return []string{"must name a time zone, such as Europe/Oslo or Etc/UTC"}
	}
	return nil
}

func cronJobListing() listing[*batchv1.CronJob] {
	type cronJob = *batchv1.CronJob
	return listing[cronJob]{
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
