package runtime

import (
	"sync"
	"sync/atomic"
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
		}{{1, 0}, {1, 0}, {2, gateTimeout}, {1, 2 * gateTimeout}} {
			leave, err := g.take(t.Context(), c.places)
			if err != nil || time.Since(began) != c.at {
				t.Fatalf("call %d entered after %v (%v), want %v", i, time.Since(began), err, c.at)
			}
			defer leave() // leaving a lapsed place must not free it twice
		}
	})
}

func TestNewPodsWaitBehindTheContainersOfEarlierOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods, createTime = 100, 50 * time.Millisecond
		concurrencyLimits := concurrencyLimits{creates: newGate(4), sandboxes: newGate(1)}
		var (
			all        sync.WaitGroup
			unfinished atomic.Int32
		)
		began := time.Now()
		for range pods {
			all.Go(func() {
				leave, _ := concurrencyLimits.awaitSandbox(t.Context())
				if count := unfinished.Add(1); count > 8 {
					t.Errorf("%d pods have a sandbox and no container", count)
				}
				time.Sleep(time.Millisecond)
				leave()

				leave, _ = concurrencyLimits.creates.enter(t.Context())
				time.Sleep(createTime)
				unfinished.Add(-1)
				leave()
			})
		}
		all.Wait()
		if took, least := time.Since(began), pods/4*createTime; took > least+least/10 {
			t.Errorf("the pods took %v, and %v if no place stood empty", took, least)
		}
	})
}
