package kinds

import (
	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
)

// eventsGroup is the form of events.k8s.io, which client-go's newer recorder writes. It has the same fields by other names.
func eventsGroup() *OlderVersion {
	return &OlderVersion{
		GroupVersion: eventsv1.SchemeGroupVersion,
		New:          func() Object { return new(eventsv1.Event) },
		ToOlder:      untyped(eventToGroup),
		FromOlder:    func(event, _ Object) Object { return eventFromGroup(event.(*eventsv1.Event)) },
	}
}

func eventToGroup(e *v1.Event) Object {
	event := &eventsv1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Action: e.Action, Reason: e.Reason, Regarding: e.InvolvedObject, Related: e.Related, Note: e.Message, Type: e.Type,
		DeprecatedSource: e.Source, DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp, DeprecatedCount: e.Count,
	}
	event.ManagedFields = nil // they name the fields of the other form
	event.SetGroupVersionKind(eventsv1.SchemeGroupVersion.WithKind("Event"))
	return event
}

func eventFromGroup(e *eventsv1.Event) Object {
	event := &v1.Event{
		ObjectMeta: e.ObjectMeta, EventTime: e.EventTime, Series: (*v1.EventSeries)(e.Series),
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
		Action: e.Action, Reason: e.Reason, InvolvedObject: e.Regarding, Related: e.Related, Message: e.Note, Type: e.Type,
		Source: e.DeprecatedSource, FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp, Count: e.DeprecatedCount,
	}
	event.ManagedFields = nil
	event.SetGroupVersionKind(v1.SchemeGroupVersion.WithKind("Event"))
	return event
}
