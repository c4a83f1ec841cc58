package pod

import (
	"errors"
	"time"
)

// Backoff is a wait that doubles with each failure in a row.
type Backoff struct{ Initial, Max time.Duration }

// Validate checks the flags of the back-off between restarts.
func (b Backoff) Validate() error {
	var faults []error
	if b.Initial <= 0 {
		faults = append(faults, errors.New("restart-backoff: must be positive"))
	}
	if b.Max <= 0 {
		faults = append(faults, errors.New("restart-backoff-max: must be positive"))
	}
	return errors.Join(faults...)
}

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
