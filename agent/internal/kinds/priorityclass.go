package kinds

import (
	"math"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func init() {
	register(Kind{
		GroupVersionKind: schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"),
		Plural:           "priorityclasses", ShortNames: []string{"pc"},
		History: shortHistory,
	}, rules[*schedulingv1.PriorityClass]{
		support: supportTable{
			"PriorityClass": {honoured("apiVersion kind metadata value globalDefault preemptionPolicy description")},
		},
		validate:       (*Validator).priorityClass,
		validateUpdate: (*Validator).priorityClassUpdate,
		listing:        priorityClassListing(),
	})
}

func (v *Validator) priorityClass(class *schedulingv1.PriorityClass) {
	const highestUserPriority = 1_000_000_000
	builtIn := map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
	setIfZero(&class.PreemptionPolicy, new(v1.PreemptLowerPriority))
	oneOf(v, field.NewPath("preemptionPolicy"), *class.PreemptionPolicy, v1.PreemptLowerPriority, v1.PreemptNever)
	if !strings.HasPrefix(class.Name, "system-") {
		within(v, field.NewPath("value"), &class.Value, math.MinInt32, highestUserPriority)
	} else if value, known := builtIn[class.Name]; !known || value != class.Value || class.GlobalDefault {
		v.Fail(field.NewPath("metadata", "name"), `names that begin with "system-" are kept for the built-in classes, which cannot be changed`)
	}
}

func (v *Validator) priorityClassUpdate(old, updated *schedulingv1.PriorityClass) {
	frozen(v, field.NewPath("value"), old.Value, updated.Value)
	immutable(v, field.NewPath("preemptionPolicy"), old.PreemptionPolicy, updated.PreemptionPolicy)
}

func priorityClassListing() listing[*schedulingv1.PriorityClass] {
	type class = *schedulingv1.PriorityClass
	return listing[class]{
		columns: []column[class]{
			nameColumn[class](),
			countColumn("Value", func(c class) int32 { return c.Value }),
			{"Global-Default", always, func(c class) string { return strconv.FormatBool(c.GlobalDefault) }},
			ageColumn[class](),
			{"PreemptionPolicy", always, func(c class) string { return valueOr(c.PreemptionPolicy, string(v1.PreemptLowerPriority)) }},
		},
	}
}
