package kinds

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/suggest"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("ResourceQuota"),
		Plural:           "resourcequotas", ShortNames: []string{"quota"},
		Namespaced: true, History: shortHistory,
	}, rules[*v1.ResourceQuota]{
		support: supportTable{
			"ResourceQuotaSpec":                 {honoured("hard scopes scopeSelector")},
			"ScopeSelector":                     {honoured("matchExpressions")},
			"ScopedResourceSelectorRequirement": {honoured("scopeName operator values")},
		},
		validate:       (*Validator).resourceQuota,
		validateUpdate: (*Validator).resourceQuotaUpdate,
		listing:        resourceQuotaListing(),
	})
}

// otherQuotas are the standard quotas on what is not a pod.
var otherQuotas = []v1.ResourceName{
	v1.ResourceServices, v1.ResourceServicesNodePorts, v1.ResourceServicesLoadBalancers, v1.ResourceReplicationControllers,
	v1.ResourceQuotas, v1.ResourceSecrets, v1.ResourceConfigMaps, v1.ResourcePersistentVolumeClaims, v1.ResourceRequestsStorage,
}

func isPodQuota(name v1.ResourceName) bool {
	if requested, ok := strings.CutPrefix(string(name), v1.DefaultResourceRequestsPrefix); ok {
		return isContainerResource(v1.ResourceName(requested))
	}
	limited := v1.ResourceName(strings.TrimPrefix(string(name), "limits."))
	return name == v1.ResourcePods || name == "count/pods" || isHugePages(name) || slices.Contains(standardResources, limited)
}

func (v *Validator) resourceQuota(quota *v1.ResourceQuota) {
	spec, path := &quota.Spec, field.NewPath("spec")
	roundUp(spec.Hard)
	for _, name := range sortedKeys(spec.Hard) {
		v.quotaAmount(name, spec.Hard[name], path.Child("hard").Key(string(name)))
	}
	checked := map[v1.ResourceQuotaScope]bool{}
	checkScope := func(scope v1.ResourceQuotaScope, path *field.Path) {
		if !checked[scope] && !v.full() {
			v.quotaScope(spec, scope, path)
		}
		checked[scope] = true
	}
	for i, scope := range spec.Scopes {
		checkScope(scope, path.Child("scopes").Index(i))
		if opposite, ok := strings.CutPrefix(string(scope), "Not"); ok && slices.Contains(spec.Scopes, v1.ResourceQuotaScope(opposite)) {
			v.Fail(path.Child("scopes").Index(i), "cannot be combined with %s", opposite)
		}
	}
	if spec.ScopeSelector == nil {
		return
	}
	for i, match := range spec.ScopeSelector.MatchExpressions {
		path := path.Child("scopeSelector", "matchExpressions").Index(i)
		checkScope(match.ScopeName, path.Child("scopeName"))
		operators := []v1.ScopeSelectorOperator{v1.ScopeSelectorOpExists}
		if match.ScopeName == v1.ResourceQuotaScopePriorityClass {
			operators = append(operators, v1.ScopeSelectorOpDoesNotExist, v1.ScopeSelectorOpIn, v1.ScopeSelectorOpNotIn)
		}
		oneOf(v, path.Child("operator"), match.Operator, operators...)
		if match.Operator == v1.ScopeSelectorOpIn || match.Operator == v1.ScopeSelectorOpNotIn {
			v.require(path.Child("values"), len(match.Values) > 0)
		} else {
			v.atMost(path.Child("values"), len(match.Values), 0)
		}
	}
}

func (v *Validator) quotaAmount(name v1.ResourceName, amount resource.Quantity, path *field.Path) {
	switch {
	case amount.Sign() < 0:
		v.Fail(path, "must not be negative")
	case name == v1.ResourcePods && !isWhole(amount):
		v.Fail(path, "must be a whole number")
	case isPodQuota(name):
	case slices.Contains(otherQuotas, name), strings.Contains(string(name), "/") && len(validation.IsQualifiedName(string(name))) == 0:
		v.Warn(path, "has no effect: only pods and their resources are counted")
	default:
		known := []v1.ResourceName{v1.ResourcePods, v1.ResourceRequestsCPU, v1.ResourceRequestsMemory, v1.ResourceLimitsCPU, v1.ResourceLimitsMemory}
		v.Fail(path, "unknown resource%s", suggest.Nearest(name, slices.Concat(known, standardResources, otherQuotas)))
	}
}

func (v *Validator) quotaScope(spec *v1.ResourceQuotaSpec, scope v1.ResourceQuotaScope, path *field.Path) {
	if scope == v1.ResourceQuotaScopeCrossNamespacePodAffinity || scope == v1.ResourceQuotaScopeVolumeAttributesClass {
		v.Fail(path, "unsupported: the scope %s", scope)
		return
	}
	oneOf(v, path, scope, v1.ResourceQuotaScopeTerminating, v1.ResourceQuotaScopeNotTerminating,
		v1.ResourceQuotaScopeBestEffort, v1.ResourceQuotaScopeNotBestEffort, v1.ResourceQuotaScopePriorityClass)
	for _, name := range sortedKeys(spec.Hard) {
		isAmount := isPodQuota(name) && name != v1.ResourcePods && !strings.Contains(string(name), "/")
		if slices.Contains(otherQuotas, name) || scope == v1.ResourceQuotaScopeBestEffort && isAmount {
			v.Fail(path, "%s does not apply to %s", scope, name)
		}
	}
}

func (v *Validator) resourceQuotaUpdate(old, updated *v1.ResourceQuota) {
	immutable(v, specPath.Child("scopes"), slices.Sorted(slices.Values(old.Spec.Scopes)), slices.Sorted(slices.Values(updated.Spec.Scopes)))
}

func resourceQuotaListing() listing[*v1.ResourceQuota] {
	type quota = *v1.ResourceQuota
	return listing[quota]{
		columns: []column[quota]{
			nameColumn[quota](),
			{"Request", always, func(q quota) string { return quotaUse(q, false) }},
			{"Limit", always, func(q quota) string { return quotaUse(q, true) }},
			ageColumn[quota](),
		},
	}
}

// quotaUse lists either the caps on limits or all the others.
func quotaUse(q *v1.ResourceQuota, ofLimits bool) string {
	var uses []string
	for _, name := range slices.Sorted(maps.Keys(q.Spec.Hard)) {
		if strings.HasPrefix(string(name), "limits.") == ofLimits {
			used, hard := q.Status.Used[name], q.Spec.Hard[name]
			uses = append(uses, fmt.Sprintf("%s: %s/%s", name, &used, &hard))
		}
	}
	return strings.Join(uses, ", ")
}
