package kinds

import (
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

func init() {
	register(Kind{
		GroupVersionKind: v1.SchemeGroupVersion.WithKind("Event"),
		Plural:           "events", ShortNames: []string{"ev"},
		Namespaced: true, History: longHistory,
	}, rules[*v1.Event]{
		listing: eventListing(),
	})
}

func eventListing() listing[*v1.Event] {
	type event = *v1.Event
	return listing[event]{
		fields: map[string]func(event) string{
			"involvedObject.apiVersion":      func(e event) string { return e.InvolvedObject.APIVersion },
			"involvedObject.kind":            func(e event) string { return e.InvolvedObject.Kind },
			"involvedObject.namespace":       func(e event) string { return e.InvolvedObject.Namespace },
			"involvedObject.name":            func(e event) string { return e.InvolvedObject.Name },
			"involvedObject.uid":             func(e event) string { return string(e.InvolvedObject.UID) },
			"involvedObject.resourceVersion": func(e event) string { return e.InvolvedObject.ResourceVersion },
			"involvedObject.fieldPath":       func(e event) string { return e.InvolvedObject.FieldPath },
			"reason":                         func(e event) string { return e.Reason },
			"reportingComponent":             func(e event) string { return e.ReportingController },
			"source":                         func(e event) string { return e.Source.Component },
			"type":                           func(e event) string { return e.Type },
		},
		columns: []column[event]{
			{"Last Seen", always, func(e event) string { return age(e.LastTimestamp) }},
			{"Type", always, func(e event) string { return e.Type }},
			{"Reason", always, func(e event) string { return e.Reason }},
			{"Object", always, func(e event) string { return strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name }},
			{"Subobject", wide, func(e event) string { return e.InvolvedObject.FieldPath }},
			{"Source", wide, func(e event) string { return e.Source.Component + ", " + e.Source.Host }},
			{"Message", always, func(e event) string { return strings.TrimSpace(e.Message) }},
			{"First Seen", wide, func(e event) string { return age(e.FirstTimestamp) }},
			{"Count", wide, func(e event) string { return strconv.Itoa(int(e.Count)) }},
			{"Name", wide, event.GetName},
		},
	}
}
