package manifest

import (
	"math"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	// maxReplicas bounds the pods of one workload. Those for which the node has no room still cost memory and a record.
	maxReplicas          = 1000
	defaultRevisionLimit = 10
)

var specPath = field.NewPath("spec")

func (v *validator) count(path *field.Path, value *int32) {
	within(v.findings, path, value, 0, math.MaxInt32)
}

func (v *validator) replicas(path *field.Path, replicas **int32) {
	setIfZero(replicas, new(int32(1)))
	if v.count(path, *replicas); **replicas > maxReplicas {
		v.fail(path, "unsupported: more than %d pods of one workload", maxReplicas)
	}
}

// templateMetadata keeps the labels and annotations, which are all that a template passes on.
func (v *validator) templateMetadata(meta *metav1.ObjectMeta, path *field.Path) {
	for _, name := range setFields(*meta) {
		if name != "labels" && name != "annotations" {
			v.warn(path.Child(name), "has no effect: a template passes on only labels and annotations")
		}
	}
	*meta = metav1.ObjectMeta{Labels: meta.Labels, Annotations: meta.Annotations}
	v.adopt(metavalidation.ValidateLabels(meta.Labels, path.Child("labels")))
	v.adopt(apivalidation.ValidateAnnotations(meta.Annotations, path.Child("annotations")))
}

func (v *validator) selects(selector *metav1.LabelSelector, template *v1.PodTemplateSpec, path *field.Path) {
	if !v.require(path.Child("selector"), selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) > 0) {
		return
	}
	v.labelSelector(selector, path.Child("selector"))
	if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil && !parsed.Matches(labels.Set(template.Labels)) {
		v.fail(path.Child("template", "metadata", "labels"), "must match the selector, %s", parsed)
	}
}

// lastingPods validates what the kinds whose pods run for ever have in common.
func (v *validator) lastingPods(selector *metav1.LabelSelector, template *v1.PodTemplateSpec, minReadySeconds int32) {
	path := specPath.Child("template")
	v.count(specPath.Child("minReadySeconds"), &minReadySeconds)
	v.templateMetadata(&template.ObjectMeta, path.Child("metadata"))
	v.selects(selector, template, specPath)
	v.podTemplate(template, path)
	if template.Spec.RestartPolicy != v1.RestartPolicyAlways {
		v.fail(path.Child("spec", "restartPolicy"), "must be Always; pods that end belong in a Job")
	}
	if template.Spec.ActiveDeadlineSeconds != nil {
		v.fail(path.Child("spec", "activeDeadlineSeconds"), "must not be set; pods that end belong in a Job")
	}
}

func (v *validator) revisionLimit(limit **int32) {
	setIfZero(limit, new(int32(defaultRevisionLimit)))
	v.count(specPath.Child("revisionHistoryLimit"), *limit)
}

// podCount defaults and validates a number or percentage of pods, and says whether it is zero.
func (v *validator) podCount(path *field.Path, value **intstr.IntOrString, fallback intstr.IntOrString, maxPercent int) (isZero bool) {
	setIfZero(value, &fallback)
	switch n, err := intstr.GetScaledValueFromIntOrPercent(*value, 100, true); {
	case err != nil || n < 0:
		v.fail(path, "must be a number of pods or a percentage, such as 1 or 25%%")
	case (*value).Type == intstr.String && n > maxPercent:
		v.fail(path, "must not be more than %d%%", maxPercent)
	default:
		return n == 0
	}
	return false
}

func (v *validator) deployment(deployment *appsv1.Deployment) {
	const defaultProgressDeadline = 600
	spec, path := &deployment.Spec, specPath.Child("strategy")
	v.replicas(specPath.Child("replicas"), &spec.Replicas)
	v.lastingPods(spec.Selector, &spec.Template, spec.MinReadySeconds)
	v.revisionLimit(&spec.RevisionHistoryLimit)
	if setIfZero(&spec.ProgressDeadlineSeconds, new(int32(defaultProgressDeadline))); *spec.ProgressDeadlineSeconds <= spec.MinReadySeconds {
		v.fail(specPath.Child("progressDeadlineSeconds"), "must be more than minReadySeconds")
	}
	strategy := &spec.Strategy
	setIfZero(&strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	oneOf(v.findings, path.Child("type"), strategy.Type, appsv1.RollingUpdateDeploymentStrategyType, appsv1.RecreateDeploymentStrategyType)
	if path = path.Child("rollingUpdate"); !v.rolls(path, string(strategy.Type), strategy.RollingUpdate != nil) {
		return
	}
	setIfZero(&strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
	noSurge := v.podCount(path.Child("maxSurge"), &strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"), math.MaxInt32)
	if v.podCount(path.Child("maxUnavailable"), &strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"), 100) && noSurge {
		v.fail(path.Child("maxUnavailable"), "cannot be 0 when maxSurge is 0")
	}
}

// rolls says whether a strategy is RollingUpdate, and refuses that one's parameters for any other.
func (v *validator) rolls(path *field.Path, strategy string, hasParameters bool) bool {
	rolls := strategy == string(appsv1.RollingUpdateDeploymentStrategyType)
	if !rolls && hasParameters {
		v.fail(path, "needs the type RollingUpdate")
	}
	return rolls
}

func (v *validator) replicaSet(set *appsv1.ReplicaSet) {
	v.replicas(specPath.Child("replicas"), &set.Spec.Replicas)
	v.lastingPods(set.Spec.Selector, &set.Spec.Template, set.Spec.MinReadySeconds)
}

func (v *validator) replicationController(controller *v1.ReplicationController) {
	spec := &controller.Spec
	v.replicas(specPath.Child("replicas"), &spec.Replicas)
	if !v.require(specPath.Child("template"), spec.Template != nil) {
		return
	}
	if len(spec.Selector) == 0 {
		spec.Selector = spec.Template.Labels
	}
	if len(controller.Labels) == 0 {
		controller.Labels = spec.Template.Labels
	}
	v.lastingPods(&metav1.LabelSelector{MatchLabels: spec.Selector}, spec.Template, spec.MinReadySeconds)
}

func (v *validator) daemonSet(set *appsv1.DaemonSet) {
	spec, path := &set.Spec, specPath.Child("updateStrategy")
	v.lastingPods(spec.Selector, &spec.Template, spec.MinReadySeconds)
	v.revisionLimit(&spec.RevisionHistoryLimit)
	strategy := &spec.UpdateStrategy
	setIfZero(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	oneOf(v.findings, path.Child("type"), strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	path = path.Child("rollingUpdate")
	setIfZero(&strategy.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
	noSurge := v.podCount(path.Child("maxSurge"), &strategy.RollingUpdate.MaxSurge, intstr.FromInt32(0), 100)
	if v.podCount(path.Child("maxUnavailable"), &strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1), 100) == noSurge {
		v.fail(path, "exactly one of maxSurge and maxUnavailable must be 0")
	}
}

func (v *validator) statefulSet(set *appsv1.StatefulSet) {
	const maxName = 52 // leaves room in a label for the revision, and in a hostname for the ordinal
	spec := &set.Spec
	v.shortName(set.Name, maxName)
	v.replicas(specPath.Child("replicas"), &spec.Replicas)
	v.revisionLimit(&spec.RevisionHistoryLimit)
	v.optional(specPath.Child("serviceName"), spec.ServiceName, validation.IsDNS1123Label)
	setIfZero(&spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	oneOf(v.findings, specPath.Child("podManagementPolicy"), spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	if spec.Ordinals != nil {
		within(v.findings, specPath.Child("ordinals", "start"), &spec.Ordinals.Start, 0, math.MaxInt32-maxReplicas)
	}
	setIfZero(&spec.PersistentVolumeClaimRetentionPolicy, &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	retention := spec.PersistentVolumeClaimRetentionPolicy
	for name, policy := range map[string]*appsv1.PersistentVolumeClaimRetentionPolicyType{"whenDeleted": &retention.WhenDeleted, "whenScaled": &retention.WhenScaled} {
		setIfZero(policy, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
		oneOf(v.findings, specPath.Child("persistentVolumeClaimRetentionPolicy", name), *policy,
			appsv1.RetainPersistentVolumeClaimRetentionPolicyType, appsv1.DeletePersistentVolumeClaimRetentionPolicyType)
	}
	v.statefulStrategy(&spec.UpdateStrategy, specPath.Child("updateStrategy"))

	// The containers may mount the claims, so the template is validated with a volume for each.
	own := len(spec.Template.Spec.Volumes)
	spec.Template.Spec.Volumes = append(spec.Template.Spec.Volumes, v.claimTemplates(spec)...)
	v.lastingPods(spec.Selector, &spec.Template, spec.MinReadySeconds)
	spec.Template.Spec.Volumes = spec.Template.Spec.Volumes[:own]
}

func (v *validator) shortName(name string, limit int) {
	if len(name) > limit {
		v.fail(field.NewPath("metadata", "name"), "may have at most %d characters, as other names and labels are made from it", limit)
	}
}

func (v *validator) statefulStrategy(strategy *appsv1.StatefulSetUpdateStrategy, path *field.Path) {
	setIfZero(&strategy.Type, appsv1.RollingUpdateStatefulSetStrategyType)
	if strategy.Type != appsv1.RecreateStatefulSetStrategyType { // refused already
		oneOf(v.findings, path.Child("type"), strategy.Type, appsv1.RollingUpdateStatefulSetStrategyType, appsv1.OnDeleteStatefulSetStrategyType)
	}
	if path = path.Child("rollingUpdate"); !v.rolls(path, string(strategy.Type), strategy.RollingUpdate != nil) {
		return
	}
	setIfZero(&strategy.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{})
	setIfZero(&strategy.RollingUpdate.Partition, new(int32(0)))
	v.count(path.Child("partition"), strategy.RollingUpdate.Partition)
	if v.podCount(path.Child("maxUnavailable"), &strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1), 100) {
		v.fail(path.Child("maxUnavailable"), "cannot be 0")
	}
}

// claimTemplates defaults and validates a StatefulSet's claims, and returns the volumes that they add to its pods.
func (v *validator) claimTemplates(spec *appsv1.StatefulSetSpec) (added []v1.Volume) {
	names, volumes := map[string]bool{}, map[string]bool{}
	for _, volume := range spec.Template.Spec.Volumes {
		volumes[volume.Name] = true
	}
	for i := range spec.VolumeClaimTemplates {
		claim, path := &spec.VolumeClaimTemplates[i], specPath.Child("volumeClaimTemplates").Index(i)
		name := claim.Name
		claim.Name, claim.Status = "", v1.PersistentVolumeClaimStatus{}
		v.templateMetadata(&claim.ObjectMeta, path.Child("metadata"))
		claim.Name = name
		v.claimSpec(&claim.Spec, path.Child("spec"))
		v.conform(path.Child("metadata", "name"), name, validation.IsDNS1123Label)
		if !names[name] && !volumes[name] && len(validation.IsDNS1123Label(name)) == 0 {
			added = append(added, v1.Volume{Name: name})
		}
		v.unique(path.Child("metadata", "name"), name, names)
	}
	return added
}
