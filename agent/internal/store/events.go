package store

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/minilet/minilet/agent/internal/kinds"
)

const (
	maxEvents     = 1000
	eventLifetime = time.Hour
	component     = "minilet"
)

// occurrence is what makes two events repeats of each other.
type occurrence struct {
	about                      v1.ObjectReference
	eventType, reason, message string
}

func occurrenceOf(e *v1.Event) occurrence {
	return occurrence{e.InvolvedObject, e.Type, e.Reason, e.Message}
}

// recorder turns occurrences into Events, and forgets the ones seen longest ago.
type recorder struct {
	events   *Table[*v1.Event]
	log      *slog.Logger
	nodeName string

	mu     sync.Mutex
	byAge  list.List // of the events, the one last seen longest ago first
	known  map[occurrence]*list.Element
	serial int64       // makes names unique, and sorts an object's events by their first occurrence
	expiry *time.Timer // set for the oldest event
}

func newRecorder(events *Table[*v1.Event], log *slog.Logger, nodeName string) *recorder {
	return &recorder{events: events, log: log, nodeName: nodeName, known: map[occurrence]*list.Element{}}
}

func (r *recorder) record(about v1.ObjectReference, eventType, reason, message string) {
	about.ResourceVersion = "" // a repeat is a repeat, whatever else happened to the object
	o := occurrence{about, eventType, reason, kinds.ShortenMessage(message)}
	r.count(o)

	level := slog.LevelInfo
	if eventType == v1.EventTypeWarning {
		level = slog.LevelWarn
	}
	r.log.LogAttrs(context.Background(), level, o.message, logFields(o)...)
}

func (r *recorder) count(o occurrence) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := metav1.Now()
	var event v1.Event
	if element, repeat := r.known[o]; repeat {
		event = *r.byAge.Remove(element).(*v1.Event)
	} else {
		event = r.newEvent(o, now)
	}
	event.Count++
	event.LastTimestamp = now
	r.known[o] = r.byAge.PushBack(&event)
	r.events.Put(&event)
	r.prune()
}

func (r *recorder) newEvent(o occurrence, now metav1.Time) v1.Event {
	r.serial = max(r.serial+1, now.UnixNano())
	return v1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(o.about.Namespace, metav1.NamespaceDefault),
			// A manifest is named by its path, but an event's name must be one segment of a URL.
			Name: fmt.Sprintf("%s.%x", strings.NewReplacer("/", "-", "%", "-").Replace(o.about.Name), r.serial),
		},
		InvolvedObject:      o.about,
		Type:                o.eventType,
		Reason:              o.reason,
		Message:             o.message,
		FirstTimestamp:      now,
		Source:              v1.EventSource{Component: component, Host: r.nodeName},
		ReportingController: component,
		ReportingInstance:   r.nodeName,
	}
}

// prune drops the events beyond the limits of number and age, and arranges to run again when the next is due.
func (r *recorder) prune() {
	for r.byAge.Len() > 0 {
		oldest := r.byAge.Front().Value.(*v1.Event)
		if left := eventLifetime - time.Since(oldest.LastTimestamp.Time); left > 0 && r.byAge.Len() <= maxEvents {
			if r.expiry == nil {
				r.expiry = time.AfterFunc(left, r.expire)
			}
			return
		}
		r.drop(r.byAge.Front())
	}
}

func (r *recorder) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expiry = nil
	r.prune()
}

func (r *recorder) drop(element *list.Element) {
	event := r.byAge.Remove(element).(*v1.Event)
	delete(r.known, occurrenceOf(event))
	r.events.Delete(event.Namespace, event.Name)
}

// Forget deletes an event that Record has made.
func (s *Store) Forget(event *v1.Event) {
	r := s.recorder
	r.mu.Lock()
	defer r.mu.Unlock()
	if element, ok := r.known[occurrenceOf(event)]; ok {
		r.drop(element)
	}
}

// logFields names an event's subject, as in namespace=default pod=web container=nginx.
func logFields(o occurrence) []slog.Attr {
	fields := []slog.Attr{slog.String("reason", o.reason)}
	if o.about.Namespace != "" {
		fields = append(fields, slog.String("namespace", o.about.Namespace))
	}
	fields = append(fields, slog.String(strings.ToLower(cmp.Or(o.about.Kind, "object")), o.about.Name))
	if _, container, ok := strings.Cut(o.about.FieldPath, "{"); ok {
		fields = append(fields, slog.String("container", strings.TrimSuffix(container, "}")))
	}
	return fields
}
