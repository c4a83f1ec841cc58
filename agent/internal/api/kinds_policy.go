package api

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/minilet/minilet/agent/internal/store"
)

func priorityClassKind(table *store.Table[*schedulingv1.PriorityClass]) servedKind {
	type class = *schedulingv1.PriorityClass
	return &kind[class]{
		table: table, plural: "priorityclasses", shortNames: []string{"pc"},
		columns: []column[class]{
			nameColumn[class](),
			countColumn("Value", func(c class) int32 { return c.Value }),
			{"Global-Default", always, func(c class) string { return strconv.FormatBool(c.GlobalDefault) }},
			ageColumn[class](),
			{"PreemptionPolicy", always, func(c class) string { return valueOr(c.PreemptionPolicy, string(v1.PreemptLowerPriority)) }},
		},
	}
}

func limitRangeKind(table *store.Table[*v1.LimitRange]) servedKind {
	type limitRange = *v1.LimitRange
	return &kind[limitRange]{
		table: table, plural: "limitranges", shortNames: []string{"limits"}, namespaced: true,
		columns: []column[limitRange]{
			nameColumn[limitRange](),
			{"Created At", always, func(l limitRange) string { return l.CreationTimestamp.UTC().Format(time.RFC3339) }},
		},
	}
}

func resourceQuotaKind(table *store.Table[*v1.ResourceQuota]) servedKind {
	type quota = *v1.ResourceQuota
	return &kind[quota]{
		table: table, plural: "resourcequotas", shortNames: []string{"quota"}, namespaced: true,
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
