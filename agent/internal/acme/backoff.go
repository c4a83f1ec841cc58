package acme

import (
	"maps"
	"time"
)

// Let's Encrypt allows a host five failed validations and then one in 12 minutes, and pauses a host that goes on failing
// more than once a day.
const (
	firstWait     = time.Minute
	waitFactor    = 4
	longestWait   = 24 * time.Hour
	hurriedWait   = 15 * time.Minute   // the least that the near end of a certificate shortens a wait to
	longestDemand = 7 * 24 * time.Hour // of an authority's Retry-After; its longest limits count a week
)

// backoff keeps a host out of orders for a while. It is kept by host, as the authority's limits are, so no new Ingress or
// Secret ends it.
type backoff struct {
	Failures int       `json:"failures"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	Reason   string    `json:"reason"`
	// Firm is the part of the wait that a reload does not end, such as what the authority has asked for.
	Firm time.Duration `json:"firm,omitempty"`
}

// lasts is false of a wait that has yet to begin: the clock has been set back, perhaps by years.
func (b backoff) lasts(now time.Time) bool { return !now.Before(b.Since) && now.Before(b.Until) }

// backoffs are by host.
type backoffs map[string]backoff

// begin counts an order as failed until it is known not to have, so that an agent which keeps crashing backs off too.
func (all backoffs) begin(hosts []string, current certificate, now time.Time) {
	for _, host := range hosts {
		failures := all[host].Failures + 1
		wait := firstWait
		for i := 1; i < failures && wait < longestWait; i++ {
			wait = min(waitFactor*wait, longestWait)
		}
		if left := current.notAfter.Sub(now); left > 0 && current.covers(host) {
			wait = min(wait, max(left/2, hurriedWait))
		}
		all[host] = backoff{Failures: failures, Since: now, Until: now.Add(wait), Reason: "the agent stopped during the order"}
	}
}

// fail starts the waits of the hosts that an order has failed for, and takes back what begin has counted for the rest.
func (all backoffs) fail(hosts []string, err error, now time.Time) {
	demanded := min(retryAfter(err, now), longestDemand)
	for _, host := range hosts {
		b := all[host]
		if reason, blamed := blame(err, host); blamed {
			wait := max(b.Until.Sub(b.Since), demanded)
			all[host] = backoff{Failures: b.Failures, Since: now, Until: now.Add(wait), Reason: reason, Firm: demanded}
		} else if all[host] = (backoff{Failures: b.Failures - 1, Since: now, Until: now}); b.Failures <= 1 {
			delete(all, host)
		}
	}
}

// succeed forgets the hosts' failures. If the new certificate is due already, ordering another would change nothing.
func (all backoffs) succeed(hosts []string, issued certificate, now time.Time) {
	for _, host := range hosts {
		if delete(all, host); !now.Before(issued.renewAt()) {
			wait := max(issued.lifetime()/3, time.Second)
			all[host] = backoff{
				Since: now, Until: now.Add(wait), Firm: wait,
				Reason: "the new certificate is already due for renewal: check this machine's clock",
			}
		}
	}
}

// cutShort leaves only the firm part of each wait. One more failure still has the next, longer one.
func (all backoffs) cutShort() {
	for host, b := range all {
		b.Until = b.Since.Add(b.Firm)
		all[host] = b
	}
}

// prune forgets the hosts that nothing has asked for in a long time.
func (all backoffs) prune(now time.Time) {
	maps.DeleteFunc(all, func(_ string, b backoff) bool { return now.Sub(b.Until) > longestDemand })
}
