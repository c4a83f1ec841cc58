package manifest

import (
	"math"
	"strings"
	"time"
	_ "time/tzdata" // a CronJob's time zone must not depend on what the host has installed

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (v *validator) job(job *batchv1.Job) {
	v.shortName(job.Name, validation.LabelValueMaxLength)
	dropGeneratedSelector(job)
	v.jobSpec(&job.Spec, specPath)
	if len(job.Labels) == 0 {
		job.Labels = job.Spec.Template.Labels
	}
}

// dropGeneratedSelector removes what ties an exported Job to the UID that it had.
func dropGeneratedSelector(job *batchv1.Job) {
	selector := job.Spec.Selector
	if selector == nil || isTrue(job.Spec.ManualSelector) || len(selector.MatchExpressions) > 0 ||
		len(selector.MatchLabels) != 1 || selector.MatchLabels[batchv1.ControllerUidLabel] == "" {
		return
	}
	job.Spec.Selector = nil
	for _, key := range []string{batchv1.ControllerUidLabel, batchv1.JobNameLabel, "controller-uid", "job-name"} {
		delete(job.Labels, key)
		delete(job.Spec.Template.Labels, key)
	}
}

func (v *validator) jobSpec(spec *batchv1.JobSpec, path *field.Path) {
	const defaultBackoffLimit = 6
	if spec.Parallelism == nil {
		setIfZero(&spec.Completions, new(int32(1)))
	}
	setIfZero(&spec.BackoffLimit, new(int32(defaultBackoffLimit)))
	setIfZero(&spec.CompletionMode, new(batchv1.NonIndexedCompletion))
	setIfZero(&spec.PodReplacementPolicy, new(batchv1.TerminatingOrFailed))
	setIfZero(&spec.Suspend, new(false))

	v.replicas(path.Child("parallelism"), &spec.Parallelism)
	v.count(path.Child("completions"), spec.Completions)
	v.count(path.Child("backoffLimit"), spec.BackoffLimit)
	v.count(path.Child("ttlSecondsAfterFinished"), spec.TTLSecondsAfterFinished)
	within(v.findings, path.Child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 0, math.MaxInt32)
	oneOf(v.findings, path.Child("podReplacementPolicy"), *spec.PodReplacementPolicy, batchv1.TerminatingOrFailed, batchv1.Failed)
	oneOf(v.findings, path.Child("completionMode"), *spec.CompletionMode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	if *spec.CompletionMode == batchv1.IndexedCompletion && spec.Completions == nil {
		v.fail(path.Child("completions"), "required when completionMode is Indexed")
	}
	if isTrue(spec.ManualSelector) {
		v.selects(spec.Selector, &spec.Template, path)
	} else if spec.Selector != nil {
		v.fail(path.Child("selector"), "is generated; remove it, or set manualSelector: true")
	}
	path = path.Child("template")
	v.templateMetadata(&spec.Template.ObjectMeta, path.Child("metadata"))
	if v.podTemplate(&spec.Template, path); spec.Template.Spec.RestartPolicy == v1.RestartPolicyAlways {
		v.fail(path.Child("spec", "restartPolicy"), "required: a Job's is OnFailure or Never")
	}
}

func (v *validator) cronJob(cronJob *batchv1.CronJob) {
	const maxName = 52 // leaves room in a label for the time of a run
	spec := &cronJob.Spec
	setIfZero(&spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	setIfZero(&spec.Suspend, new(false))
	setIfZero(&spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	setIfZero(&spec.FailedJobsHistoryLimit, new(int32(1)))

	v.shortName(cronJob.Name, maxName)
	v.conform(specPath.Child("schedule"), spec.Schedule, isSchedule)
	if spec.TimeZone != nil {
		v.conform(specPath.Child("timeZone"), *spec.TimeZone, isTimeZone)
	}
	oneOf(v.findings, specPath.Child("concurrencyPolicy"), spec.ConcurrencyPolicy,
		batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	within(v.findings, specPath.Child("startingDeadlineSeconds"), spec.StartingDeadlineSeconds, 0, math.MaxInt32)
	v.count(specPath.Child("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit)
	v.count(specPath.Child("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit)

	path := specPath.Child("jobTemplate")
	v.templateMetadata(&spec.JobTemplate.ObjectMeta, path.Child("metadata"))
	v.jobSpec(&spec.JobTemplate.Spec, path.Child("spec"))
	if isTrue(spec.JobTemplate.Spec.ManualSelector) {
		v.fail(path.Child("spec", "manualSelector"), "must not be set in a CronJob")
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
