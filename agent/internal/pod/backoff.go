package pod

import "time"

// Backoff is a wait that doubles with each failure in a row.
type Backoff struct{ Initial, Max time.Duration }

// stableAfter is how long a run or a pod must last for the failures before it to be forgiven.
const stableAfter = 10 * time.Minute

var (
	pullBackoff = Backoff{Initial: 10 * time.Second, Max: 5 * time.Minute}
	// stepBackoff is short: what fails here is mostly a containerd that is about to be back.
	stepBackoff = Backoff{Initial: 250 * time.Millisecond, Max: 10 * time.Second}
)

// After returns the wait that follows so many failures.
func (b Backoff) After(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	wait := b.Initial
	for ; failures > 1 && wait < b.Max; failures-- {
		wait *= 2
	}
	return min(wait, b.Max)
}
