package kinds

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func init() {
	register(Kind{
		GroupVersionKind: policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"),
		Plural:           "poddisruptionbudgets", ShortNames: []string{"pdb"},
		Namespaced: true, History: shortHistory, Optional: true, NeedsVersion: true, ValidName: rbacName,
	}, rules[*policyv1.PodDisruptionBudget]{
		support: supportTable{
			"PodDisruptionBudgetSpec": {honoured("selector minAvailable maxUnavailable unhealthyPodEvictionPolicy")},
		},
		validate: (*Validator).disruptionBudget,
		listing:  disruptionBudgetListing(),
	})
}

func (v *Validator) disruptionBudget(budget *policyv1.PodDisruptionBudget) {
	spec := &budget.Spec
	if spec.MinAvailable != nil && spec.MaxUnavailable != nil {
		v.Fail(specPath, "minAvailable and maxUnavailable cannot be both set")
	}
	if spec.MinAvailable != nil {
		v.intOrPercent(specPath.Child("minAvailable"), &spec.MinAvailable, intstr.IntOrString{}, 100)
	}
	if spec.MaxUnavailable != nil {
		v.intOrPercent(specPath.Child("maxUnavailable"), &spec.MaxUnavailable, intstr.IntOrString{}, 100)
	}
	v.labelSelector(spec.Selector, specPath.Child("selector"))
	oneOfIfSet(v, specPath.Child("unhealthyPodEvictionPolicy"), spec.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
}

func disruptionBudgetListing() listing[*policyv1.PodDisruptionBudget] {
	type budget = *policyv1.PodDisruptionBudget
	limit := func(value *intstr.IntOrString) string {
		if value == nil {
			return "N/A"
		}
		return value.String()
	}
	return listing[budget]{
		columns: []column[budget]{
			nameColumn[budget](),
			{"Min Available", always, func(b budget) string { return limit(b.Spec.MinAvailable) }},
			{"Max Unavailable", always, func(b budget) string { return limit(b.Spec.MaxUnavailable) }},
			countColumn("Allowed Disruptions", func(b budget) int32 { return b.Status.DisruptionsAllowed }),
			ageColumn[budget](),
		},
	}
}
