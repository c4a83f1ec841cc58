package auth

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// aggregate serves each ClusterRole that has an aggregationRule with the rules of the roles that it selects.
func (a *Access) aggregate() {
	all := a.clusterRoles.Declared.List("")
	for _, role := range all {
		if role.AggregationRule == nil {
			continue
		}
		rules := gather(role, all)
		a.clusterRoles.SetStatus(role, func(served *rbacv1.ClusterRole) {
			if served.AggregationRule != nil { // a later version may have dropped it
				served.Rules = rules
			}
		})
	}
}

// gather follows selectors down to the roles that have rules of their own, so that in a cycle no rule outlives its role.
func gather(into *rbacv1.ClusterRole, all []*rbacv1.ClusterRole) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	seenRoles, seenRules := map[string]bool{into.Name: true}, map[string]bool{}
	for queue := []*rbacv1.ClusterRole{into}; len(queue) > 0; queue = queue[1:] {
		if role := queue[0]; role.AggregationRule == nil {
			for _, rule := range role.Rules {
				if encoded, _ := rule.Marshal(); !seenRules[string(encoded)] { // it cannot fail
					seenRules[string(encoded)], rules = true, append(rules, rule)
				}
			}
			continue
		}
		selectors := selectorsOf(queue[0].AggregationRule)
		for _, role := range all {
			selects := func(selector labels.Selector) bool { return selector.Matches(labels.Set(role.Labels)) }
			if !seenRoles[role.Name] && slices.ContainsFunc(selectors, selects) {
				seenRoles[role.Name], queue = true, append(queue, role)
			}
		}
	}
	return rules
}

func selectorsOf(rule *rbacv1.AggregationRule) []labels.Selector {
	var selectors []labels.Selector
	for i := range rule.ClusterRoleSelectors {
		if selector, err := metav1.LabelSelectorAsSelector(&rule.ClusterRoleSelectors[i]); err == nil { // admission has checked it
			selectors = append(selectors, selector)
		}
	}
	return selectors
}
