package eviction

import (
	"testing"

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
