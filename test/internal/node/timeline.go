package node

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Mark is something that a container has reported of itself.
type Mark struct {
	At    time.Time
	Event string // its name and what happened, as in "main start"
}

// Timeline is the marks of all of a pod's containers and incarnations, oldest first.
type Timeline []Mark

// Times returns when an event happened.
func (t Timeline) Times(event string) (times []time.Time) {
	for _, mark := range t {
		if mark.Event == event {
			times = append(times, mark.At)
		}
	}
	return times
}

// Count returns how often an event happened.
func (t Timeline) Count(event string) int { return len(t.Times(event)) }

func (t Timeline) String() string {
	var text strings.Builder
	for _, mark := range t {
		fmt.Fprintf(&text, "%9.3fs %s\n", mark.At.Sub(t[0].At).Seconds(), mark.Event)
	}
	return text.String()
}

// pick returns a mark for each event. The second mention of an event stands for its second occurrence.
func (t Timeline) pick(events []string) (Timeline, error) {
	picked := make(Timeline, 0, len(events))
	for _, event := range events {
		times, earlier := t.Times(event), picked.Count(event)
		if earlier == len(times) {
			return nil, fmt.Errorf("%q has happened only %d times", event, earlier)
		}
		picked = append(picked, Mark{times[earlier], event})
	}
	return picked, nil
}

// Timeline returns what the pod's containers have reported so far.
func (p *Pod) Timeline() Timeline {
	p.n.t.Helper()
	return p.n.readTimeline(p.Dir() + "/events")
}

// AwaitMarks waits until the events have happened, in any order, and returns their marks as listed.
// The second mention of an event stands for its second occurrence.
func (p *Pod) AwaitMarks(events ...string) (marks Timeline) {
	p.n.t.Helper()
	p.n.Eventually(func() (err error) {
		marks, err = p.Timeline().pick(events)
		return err
	})
	return marks
}

// AwaitOrder is AwaitMarks, and asserts that they happened as listed. For "setup exits before main
// starts", write AwaitOrder("setup exit", "main start").
func (p *Pod) AwaitOrder(events ...string) Timeline {
	p.n.t.Helper()
	marks := p.AwaitMarks(events...)
	for i := 1; i < len(marks); i++ {
		if marks[i].At.Before(marks[i-1].At) {
			p.n.t.Fatalf("%q came before %q, want after", marks[i].Event, marks[i-1].Event)
		}
	}
	return marks
}

func (n *Node) readTimeline(file string) (timeline Timeline) {
	n.t.Helper()
	for line := range strings.Lines(n.ReadFile(file)) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole {
			break
		}
		stamp, event, _ := strings.Cut(line, " ")
		nanoseconds, err := strconv.ParseInt(stamp, 10, 64)
		n.must(err)
		timeline = append(timeline, Mark{time.Unix(0, nanoseconds), event})
	}
	slices.SortStableFunc(timeline, func(a, b Mark) int { return a.At.Compare(b.At) })
	return timeline
}
