package runtime

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestStuckCallHoldsAGateOnlyForItsPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := newGate(2), time.Now()
		for i, c := range []struct {
			places int64
			at     time.Duration
		}{{1, 0}, {1, 0}, {2, gatePatience}, {1, 2 * gatePatience}} {
			leave, err := g.take(t.Context(), c.places)
			if err != nil || time.Since(began) != c.at {
				t.Fatalf("call %d entered after %v (%v), want %v", i, time.Since(began), err, c.at)
			}
			defer leave() // leaving a lapsed place must not free it twice
		}
	})
}
