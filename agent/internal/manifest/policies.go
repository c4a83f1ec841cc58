package manifest

import (
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (v *validator) priorityClass(class *schedulingv1.PriorityClass) {
	const highestUserPriority = 1_000_000_000
	builtIn := map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
	setIfZero(&class.PreemptionPolicy, new(v1.PreemptLowerPriority))
	oneOf(v.findings, field.NewPath("preemptionPolicy"), *class.PreemptionPolicy, v1.PreemptLowerPriority, v1.PreemptNever)
	if !strings.HasPrefix(class.Name, "system-") {
		within(v.findings, field.NewPath("value"), &class.Value, math.MinInt32, highestUserPriority)
	} else if value, known := builtIn[class.Name]; !known || value != class.Value || class.GlobalDefault {
		v.fail(field.NewPath("metadata", "name"), `names that begin with "system-" are kept for the built-in classes, which cannot be changed`)
	}
}

func (v *validator) limitRange(limitRange *v1.LimitRange) {
	seen := map[string]bool{}
	for i := range limitRange.Spec.Limits {
		item, path := &limitRange.Spec.Limits[i], field.NewPath("spec", "limits").Index(i)
		oneOf(v.findings, path.Child("type"), item.Type, v1.LimitTypeContainer, v1.LimitTypePod, v1.LimitTypePersistentVolumeClaim)
		v.unique(path.Child("type"), string(item.Type), seen)
		for name, list := range map[string]v1.ResourceList{
			"min": item.Min, "max": item.Max, "default": item.Default, "defaultRequest": item.DefaultRequest,
			"maxLimitRequestRatio": item.MaxLimitRequestRatio,
		} {
			roundUp(list)
			if item.Type == v1.LimitTypePod && strings.HasPrefix(name, "default") && len(list) > 0 {
				v.fail(path.Child(name), "only a limit of type Container has defaults")
			}
			for _, resourceName := range sortedKeys(list) {
				if item.Type != v1.LimitTypePersistentVolumeClaim {
					v.amount(resourceName, list[resourceName], path.Child(name).Key(string(resourceName)), isContainerResource)
				}
			}
		}
		defaultLimits(item)
		v.limitBounds(item, path)
	}
}

func defaultLimits(item *v1.LimitRangeItem) {
	if item.Type != v1.LimitTypeContainer {
		return
	}
	fill := func(list *v1.ResourceList, from v1.ResourceList) {
		for name, amount := range from {
			setIfMissing(list, name, amount)
		}
	}
	fill(&item.Default, item.Max)
	fill(&item.DefaultRequest, item.Default)
	fill(&item.DefaultRequest, item.Min)
}

func (v *validator) limitBounds(item *v1.LimitRangeItem, path *field.Path) {
	if item.Type == v1.LimitTypePersistentVolumeClaim && len(item.Min)+len(item.Max) == 0 {
		v.fail(path, "needs a min or a max for storage")
	}
	names := []string{"min", "defaultRequest", "default", "max"}
	ascending := []v1.ResourceList{item.Min, item.DefaultRequest, item.Default, item.Max}
	for i, lower := range ascending {
		for name, low := range lower {
			for j := i + 1; j < len(ascending); j++ {
				if high, ok := ascending[j][name]; ok && low.Cmp(high) > 0 {
					v.fail(path.Child(names[i]).Key(string(name)), "%s is more than %s, which is %s", &low, names[j], &high)
					break
				}
			}
		}
	}
	for name, request := range item.DefaultRequest {
		if limit, ok := item.Default[name]; ok && (isHugePages(name) || isExtended(name)) && request.Cmp(limit) != 0 {
			v.fail(path.Child("defaultRequest").Key(string(name)), "must equal default, as %s cannot be overcommitted", name)
		}
	}
	for name, ratio := range item.MaxLimitRequestRatio {
		path, low, high := path.Child("maxLimitRequestRatio").Key(string(name)), item.Min[name], item.Max[name]
		if ratio.CmpInt64(1) < 0 {
			v.fail(path, "must be at least 1")
		} else if !low.IsZero() && !high.IsZero() && ratio.AsApproximateFloat64() > high.AsApproximateFloat64()/low.AsApproximateFloat64() {
			v.fail(path, "is more than max divided by min")
		}
	}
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

func (v *validator) resourceQuota(quota *v1.ResourceQuota) {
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
			v.fail(path.Child("scopes").Index(i), "cannot be combined with %s", opposite)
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
		oneOf(v.findings, path.Child("operator"), match.Operator, operators...)
		if match.Operator == v1.ScopeSelectorOpIn || match.Operator == v1.ScopeSelectorOpNotIn {
			v.require(path.Child("values"), len(match.Values) > 0)
		} else {
			v.atMost(path.Child("values"), len(match.Values), 0)
		}
	}
}

func (v *validator) quotaAmount(name v1.ResourceName, amount resource.Quantity, path *field.Path) {
	switch {
	case amount.Sign() < 0:
		v.fail(path, "must not be negative")
	case name == v1.ResourcePods && !isWhole(amount):
		v.fail(path, "must be a whole number")
	case isPodQuota(name):
	case slices.Contains(otherQuotas, name), strings.Contains(string(name), "/") && len(validation.IsQualifiedName(string(name))) == 0:
		v.warn(path, "has no effect: only pods and their resources are counted")
	default:
		known := []v1.ResourceName{v1.ResourcePods, v1.ResourceRequestsCPU, v1.ResourceRequestsMemory, v1.ResourceLimitsCPU, v1.ResourceLimitsMemory}
		v.fail(path, "unknown resource%s", suggest(name, slices.Concat(known, standardResources, otherQuotas)))
	}
}

func (v *validator) quotaScope(spec *v1.ResourceQuotaSpec, scope v1.ResourceQuotaScope, path *field.Path) {
	if scope == v1.ResourceQuotaScopeCrossNamespacePodAffinity || scope == v1.ResourceQuotaScopeVolumeAttributesClass {
		v.fail(path, "unsupported: the scope %s", scope)
		return
	}
	oneOf(v.findings, path, scope, v1.ResourceQuotaScopeTerminating, v1.ResourceQuotaScopeNotTerminating,
		v1.ResourceQuotaScopeBestEffort, v1.ResourceQuotaScopeNotBestEffort, v1.ResourceQuotaScopePriorityClass)
	for _, name := range sortedKeys(spec.Hard) {
		isAmount := isPodQuota(name) && name != v1.ResourcePods && !strings.Contains(string(name), "/")
		if slices.Contains(otherQuotas, name) || scope == v1.ResourceQuotaScopeBestEffort && isAmount {
			v.fail(path, "%s does not apply to %s", scope, name)
		}
	}
}
