package eviction

import (
	"testing"
	"time"

	"github.com/minilet/minilet/cgroups"
)

func TestPodsFiguresAreDoubtedWhenOnlyTheHostShowsGrowth(t *testing.T) {
	full := func(limit, anonymous int64) cgroups.Memory {
		return cgroups.Memory{Limit: limit << 20, Usage: limit << 20, RSS: anonymous << 20, Reclaimable: (limit - anonymous) << 20}
	}
	for _, c := range []struct {
		hostGrowth, podsGrowth int64
		want                   bool
	}{{0, 0, false}, {1, 0, false}, {50, 50, false}, {-50, 0, false}, {50, 0, true}, {50, 20, true}} {
		if got := mayBeStale(full(2000, 500), full(2000, 500+c.hostGrowth), full(300, 100), full(300, 100+c.podsGrowth)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestNewUnlistedMemoryIsAShortageOnlyIfItLasts(t *testing.T) {
	policy, err := NewPolicy(Settings{Hard: given{"memory.available": "100Mi"}})
	if err != nil {
		t.Fatal(err)
	}
	gauge, start := memoryGauge{policy: policy}, time.Now()
	for _, c := range []struct {
		story                             string
		after                             time.Duration
		usage, unlisted, grown, available int64 // MiB, of 1000
		doubted                           bool
	}{
		{"an old kernel never lists its own", 0, 500, 30, 0, 500, false},
		{"nor later", 3 * time.Second, 500, 30, 0, 500, false},
		{"far from the threshold a lag does not matter", 3100 * time.Millisecond, 600, 130, 0, 400, false},
		{"near it, it does", 3200 * time.Millisecond, 950, 130, 0, 150, true},
		{"the containers own to some of it", 3201 * time.Millisecond, 950, 130, 60, 90, true},
		{"and to nearly all", 3202 * time.Millisecond, 950, 130, 98, 50, true},
		{"memory that they gave up adds nothing", 3203 * time.Millisecond, 950, 130, -60, 150, true},
		{"the refresh shows that it was no cache", 3210 * time.Millisecond, 950, 30, 0, 50, false},
		{"noise", 3220 * time.Millisecond, 950, 33, 0, 50, false},
		{"another rise", 4 * time.Second, 950, 130, 0, 150, true},
		{"the next window remembers what was usual", 6 * time.Second, 950, 130, 0, 150, true},
		{"the rise has lasted a whole window", 9 * time.Second, 950, 130, 0, 50, false},
	} {
		pods := cgroups.Memory{Limit: 1000 << 20, Usage: c.usage << 20, RSS: 400 << 20, Unlisted: c.unlisted << 20}
		gauge.refresh = func() (int64, error) { return pods.RSS + c.grown<<20, nil }
		got, doubted, err := gauge.podsReading(cgroups.Memory{}, pods, start.Add(c.after))
		if got.available != c.available<<20 || doubted != c.doubted || err != nil {
			t.Errorf("%s: %d MiB available, doubted %v (%v)", c.story, got.available>>20, doubted, err)
		}
	}
}
