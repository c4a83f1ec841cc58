package acme

import "time"

// step is what to do about one Secret.
type step struct {
	order  []string  // the hosts to order a certificate for now, if any
	wakeAt time.Time // or else when that may change by itself; zero for never
}

// plan decides for a Secret that should cover some hosts, and has the current certificate.
//
// A host that has failed is left out while it backs off, so that the others get their certificate. But it is not taken
// out of a certificate that it has, until that is about to expire for them all.
func plan(hosts []string, current certificate, directory string, waits backoffs, now time.Time) step {
	var (
		next      step
		ready     []string
		dropsHost bool
	)
	for _, host := range hosts {
		if wait := waits[host]; wait.lasts(now) {
			next.wakeAt, dropsHost = earlier(next.wakeAt, wait.Until), dropsHost || current.covers(host)
		} else {
			ready = append(ready, host)
		}
	}
	switch {
	case len(ready) == 0:
	case current.directory == directory && current.covers(ready...) && now.Before(current.renewAt()):
		next.wakeAt = earlier(next.wakeAt, current.renewAt())
	case dropsHost && now.Before(current.lastCall()):
		next.wakeAt = earlier(next.wakeAt, current.lastCall())
	default:
		return step{order: ready}
	}
	return next
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
