package workload

import (
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"
)

// schedule gives the times of a CronJob.
type schedule struct {
	times cron.Schedule
	zone  *time.Location
}

func parseSchedule(spec *batchv1.CronJobSpec) (s schedule, err error) {
	if s.zone, err = time.LoadLocation(ptr.Deref(spec.TimeZone, "Local")); err == nil {
		s.times, err = cron.ParseStandard(spec.Schedule)
	}
	return s, err
}

// next returns the first time after t, or zero if there is none, as for the 30th of February.
func (s schedule) next(t time.Time) time.Time {
	const everyHour = 1<<24 - 1
	t = s.times.Next(t.In(s.zone))
	// When summer time ends, an hourly schedule has one hour more, but 02:30 still means once.
	if fields, ok := s.times.(*cron.SpecSchedule); ok && fields.Hour&everyHour != everyHour {
		for !t.IsZero() && isRepeated(t) {
			t = s.times.Next(t)
		}
	}
	return t
}

// isRepeated says that the clocks of a time's zone have shown it before.
func isRepeated(t time.Time) bool {
	change, _ := t.ZoneBounds()
	_, offset := t.Zone()
	_, offsetBefore := change.Add(-time.Second).Zone()
	return !change.IsZero() && t.Sub(change) < time.Duration(offsetBefore-offset)*time.Second
}

// lastDue returns the last time in (after, now], or zero. It searches backwards, as years may lie between the two.
func (s schedule) lastDue(after, now time.Time) (due time.Time) {
	const longestGap = 9 * 366 * 24 * time.Hour // between two leap days
	for window := time.Minute; due.IsZero() && window < 2*longestGap; window *= 2 {
		from := now.Add(-window)
		whole := !from.After(after)
		if whole {
			from = after
		}
		for t := s.next(from); !t.IsZero() && !t.After(now); t = s.next(t) {
			due = t
		}
		if whole {
			break
		}
	}
	return due
}

// elapsed is the intervals of time, in order, in which a schedule must not fire again. A single mark would do that, but a
// clock that had once been years ahead would then silence the schedule for years.
type elapsed []interval

type interval struct {
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to"`
}

// at returns the index of the last interval that has begun. The first began before all time.
func (s elapsed) at(now time.Time) int {
	if i := slices.IndexFunc(s, func(st interval) bool { return st.From.After(now) }); i > 0 {
		return i - 1
	}
	return len(s) - 1
}

// through adds a time, and what lies between it and the interval before, unless the clock has jumped by more than a day.
func (s elapsed) through(t time.Time) elapsed {
	const leap, maxIntervals = 24 * time.Hour, 16
	switch i := s.at(t); {
	case i < 0:
		return elapsed{{To: t}}
	case t.Sub(s[i].To) > leap:
		s = slices.Insert(s, i+1, interval{t, t})
	case t.After(s[i].To):
		s[i].To = t
	}
	if len(s) > maxIntervals {
		s = s[1:]
		s[0].From = time.Time{}
	}
	return s
}
