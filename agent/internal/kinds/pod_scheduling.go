package kinds

import (
	"math"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	requiredTerms  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredTerms = "preferredDuringSchedulingIgnoredDuringExecution"
	maxWeight      = 100
)

func (v *Validator) scheduling(spec *v1.PodSpec, path *field.Path) {
	v.optional(path.Child("nodeName"), spec.NodeName, validation.IsDNS1123Subdomain)
	v.optional(path.Child("priorityClassName"), spec.PriorityClassName, validation.IsDNS1123Subdomain)
	oneOfIfSet(v, path.Child("preemptionPolicy"), spec.PreemptionPolicy, v1.PreemptLowerPriority, v1.PreemptNever)
	for i, toleration := range spec.Tolerations {
		v.toleration(toleration, path.Child("tolerations").Index(i))
	}
	for i, spread := range spec.TopologySpreadConstraints {
		path := path.Child("topologySpreadConstraints").Index(i)
		within(v, path.Child("maxSkew"), &spread.MaxSkew, 1, math.MaxInt32)
		v.require(path.Child("topologyKey"), spread.TopologyKey != "")
		oneOf(v, path.Child("whenUnsatisfiable"), spread.WhenUnsatisfiable, v1.DoNotSchedule, v1.ScheduleAnyway)
		v.labelSelector(spread.LabelSelector, path.Child("labelSelector"))
	}
	if spec.Affinity == nil {
		return
	}
	path = path.Child("affinity")
	if a := spec.Affinity.NodeAffinity; a != nil {
		v.nodeAffinity(a, path.Child("nodeAffinity"))
	}
	if a := spec.Affinity.PodAffinity; a != nil {
		v.podAffinity(*a, path.Child("podAffinity"))
	}
	if a := spec.Affinity.PodAntiAffinity; a != nil {
		v.podAffinity(v1.PodAffinity(*a), path.Child("podAntiAffinity"))
	}
}

func (v *Validator) toleration(t v1.Toleration, path *field.Path) {
	v.optional(path.Child("key"), t.Key, validation.IsQualifiedName)
	v.optional(path.Child("value"), t.Value, validation.IsValidLabelValue)
	oneOf(v, path.Child("operator"), t.Operator, "", v1.TolerationOpEqual, v1.TolerationOpExists, v1.TolerationOpLt, v1.TolerationOpGt)
	oneOf(v, path.Child("effect"), t.Effect, "", v1.TaintEffectNoSchedule, v1.TaintEffectPreferNoSchedule, v1.TaintEffectNoExecute)
	if t.Key == "" && t.Operator != v1.TolerationOpExists {
		v.Fail(path.Child("operator"), "must be Exists when there is no key")
	}
	if t.Value != "" && t.Operator == v1.TolerationOpExists {
		v.Fail(path.Child("value"), "must be empty when the operator is Exists")
	}
	if t.TolerationSeconds != nil && t.Effect != v1.TaintEffectNoExecute {
		v.Fail(path.Child("effect"), "must be NoExecute when tolerationSeconds is set")
	}
}

func (v *Validator) nodeAffinity(affinity *v1.NodeAffinity, path *field.Path) {
	if selector := affinity.RequiredDuringSchedulingIgnoredDuringExecution; selector != nil {
		path := path.Child(requiredTerms, "nodeSelectorTerms")
		v.require(path, len(selector.NodeSelectorTerms) > 0)
		for i, term := range selector.NodeSelectorTerms {
			v.nodeTerm(term, path.Index(i))
		}
	}
	for i, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		path := path.Child(preferredTerms).Index(i)
		within(v, path.Child("weight"), &term.Weight, 1, maxWeight)
		v.nodeTerm(term.Preference, path.Child("preference"))
	}
}

func (v *Validator) nodeTerm(term v1.NodeSelectorTerm, path *field.Path) {
	for i, match := range term.MatchExpressions {
		path := path.Child("matchExpressions").Index(i)
		v.matches(path.Child("key"), match.Key, validation.IsQualifiedName)
		oneOf(v, path.Child("operator"), match.Operator, v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn,
			v1.NodeSelectorOpExists, v1.NodeSelectorOpDoesNotExist, v1.NodeSelectorOpGt, v1.NodeSelectorOpLt)
		path = path.Child("values")
		switch match.Operator {
		case v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn:
			v.require(path, len(match.Values) > 0)
		case v1.NodeSelectorOpExists, v1.NodeSelectorOpDoesNotExist:
			v.atMost(path, len(match.Values), 0)
		case v1.NodeSelectorOpGt, v1.NodeSelectorOpLt:
			v.singleValue(match, path)
		}
		for j, value := range match.Values {
			v.optional(path.Index(j), value, validation.IsValidLabelValue)
		}
	}
	for i, match := range term.MatchFields {
		path := path.Child("matchFields").Index(i)
		oneOf(v, path.Child("key"), match.Key, metav1.ObjectNameField)
		oneOf(v, path.Child("operator"), match.Operator, v1.NodeSelectorOpIn, v1.NodeSelectorOpNotIn)
		v.singleValue(match, path.Child("values"))
	}
}

func (v *Validator) singleValue(match v1.NodeSelectorRequirement, path *field.Path) {
	if len(match.Values) != 1 {
		v.Fail(path, "needs exactly one value")
	}
}

func (v *Validator) podAffinity(affinity v1.PodAffinity, path *field.Path) {
	for i, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
		v.podTerm(term, path.Child(requiredTerms).Index(i))
	}
	for i, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		path := path.Child(preferredTerms).Index(i)
		within(v, path.Child("weight"), &term.Weight, 1, maxWeight)
		v.podTerm(term.PodAffinityTerm, path.Child("podAffinityTerm"))
	}
}

func (v *Validator) podTerm(term v1.PodAffinityTerm, path *field.Path) {
	v.matches(path.Child("topologyKey"), term.TopologyKey, validation.IsQualifiedName)
	v.labelSelector(term.LabelSelector, path.Child("labelSelector"))
	v.labelSelector(term.NamespaceSelector, path.Child("namespaceSelector"))
	for i, namespace := range term.Namespaces {
		v.matches(path.Child("namespaces").Index(i), namespace, validation.IsDNS1123Label)
	}
	seen := map[string]bool{}
	labelKeys := func(path *field.Path, keys []string) {
		if len(keys) > 0 && term.LabelSelector == nil {
			v.Fail(path, "needs a labelSelector")
		}
		for i, key := range keys {
			v.matches(path.Index(i), key, validation.IsQualifiedName)
			v.unique(path.Index(i), key, seen)
		}
	}
	labelKeys(path.Child("matchLabelKeys"), term.MatchLabelKeys)
	labelKeys(path.Child("mismatchLabelKeys"), term.MismatchLabelKeys)
}

func (v *Validator) labelSelector(selector *metav1.LabelSelector, path *field.Path) {
	v.Add(metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path))
}
