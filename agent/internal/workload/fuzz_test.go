package workload

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

// FuzzSchedule checks that the search backwards finds the time that the search forwards gives.
func FuzzSchedule(f *testing.F) {
	for _, seed := range []string{"*/5 * * * *", "30 2 * * SUN", "0 0 30 2 *", "@yearly"} {
		f.Add(seed, uint32(1_792_890_000))
	}
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		s, err := parseSchedule(&batchv1.CronJobSpec{Schedule: text, TimeZone: new("Europe/Berlin")})
		if err != nil {
			return
		}
		now := time.Unix(int64(seconds), 0)
		if next := s.next(now); !next.IsZero() && (!next.After(now) || !s.lastDue(now, next).Equal(next)) {
			t.Errorf("%q after %v is next due at %v, and was then last due at %v", text, now, next, s.lastDue(now, next))
		}
	})
}
