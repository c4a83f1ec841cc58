package poll

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitsEndTogetherAndNeverLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, test := range []struct{ past, wait, want time.Duration }{
			{0, grid, grid},
			{time.Millisecond, grid, grid - time.Millisecond},
			{4 * time.Second, 10 * time.Second, 6 * time.Second},
			{time.Second, 7 * time.Second, 4 * time.Second},
			{time.Second, 10 * time.Millisecond, 10 * time.Millisecond},
			{time.Second, 0, 0},
		} {
			<-After(grid)
			time.Sleep(test.past)
			if got := Align(test.wait); got != test.want {
				t.Errorf("%+v: got %v", test, got)
			}
		}
	})
}
