package eviction

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

type given = map[string]string

func TestSettingsBecomeThresholds(t *testing.T) {
	policy, err := NewPolicy(Settings{
		Hard:            given{"memory.available": "1Ki", "nodefs.available": "7.5%", "imagefs.available": "0%", "nodefs.inodesFree": "100%"},
		Soft:            given{"pid.available": "1k", "allocatablePid.available": "50"},
		SoftGracePeriod: map[string]time.Duration{"pid.available": time.Minute},
		MinimumReclaim:  given{"memory.available": "1%"},
	})
	want := []threshold{
		{podsMemory, amount{quantity: 1024}, amount{percent: 1}, true, 0},
		{hostMemory, amount{quantity: 1024}, amount{percent: 1}, true, 0},
		{nodeSpace, amount{percent: 7.5}, amount{}, true, 0},
		{podsPIDs, amount{quantity: 50}, amount{}, false, time.Minute},
		{hostPIDs, amount{quantity: 1000}, amount{}, false, time.Minute},
	}
	if err != nil || !slices.Equal(policy.thresholds, want) {
		t.Errorf("got %+v, %v", policy.thresholds, err)
	}
	withheld := policy.Withheld(v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi"), v1.ResourceEphemeralStorage: resource.MustParse("1000")})
	if withheld.Memory().Value() != 1024 || withheld.StorageEphemeral().Value() != 75 {
		t.Errorf("withheld: %v", withheld)
	}
}

func TestOnlyAShareWithACeilingIsCapped(t *testing.T) {
	for level, want := range map[string][2]int64{"10%": {gibi, 30 * gibi}, "10% up to 2Gi": {gibi, 2 * gibi}, "5Gi": {5 * gibi, 5 * gibi}} {
		policy, err := NewPolicy(Settings{Hard: given{"nodefs.available": level}})
		for i, capacity := range []string{"10Gi", "300Gi"} {
			if withheld := policy.Withheld(v1.ResourceList{v1.ResourceEphemeralStorage: resource.MustParse(capacity)}); err != nil || withheld.StorageEphemeral().Value() != want[i] {
				t.Errorf("%s of %s withholds %v, %v", level, capacity, withheld.StorageEphemeral(), err)
			}
		}
	}
}

func TestBadSettingIsNamedOnce(t *testing.T) {
	for want, settings := range map[string]Settings{
		`eviction-hard: "memory.free" is not one of`:  {Hard: given{"memory.free": "1Gi"}},
		`memory.available: "100MB" is neither`:        {Hard: given{"memory.available": "100MB"}},
		`"-1" is neither`:                             {Hard: given{"nodefs.available": "-1"}},
		`"1e30" is neither`:                           {Hard: given{"nodefs.available": "1e30"}},
		`"101%" is not a share`:                       {Hard: given{"nodefs.available": "101%"}},
		`"NaN%" is not a share`:                       {Hard: given{"nodefs.available": "NaN%"}},
		"must be positive":                            {Hard: given{"pid.available": "0"}},
		"shares of time":                              {Hard: given{"memory.stall": "20"}},
		"such as memory.available=1m":                 {Soft: given{"memory.available": "1Gi"}},
		"eviction-minimum-reclaim: nodefs.available:": {MinimumReclaim: given{"nodefs.available": "lots"}},
		"eviction-max-pod-grace-period":               {MaxPodGrace: maxPodGrace + 1},
		"image-gc-low-threshold":                      {ImageGCHigh: "70", ImageGCLow: "80"},
		"image-gc-high-threshold: must":               {ImageGCHigh: "most"},
		`"10% up to 0" is not`:                        {Hard: given{"nodefs.available": "10% up to 0"}},
		`"1Gi up to 2Gi" is neither`:                  {Hard: given{"nodefs.available": "1Gi up to 2Gi"}},
	} {
		if _, err := NewPolicy(settings); err == nil || strings.Count(err.Error(), want) != 1 {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestReadingIsAmpleOnlyBeyondEveryThresholdItsReclaimAndTheMargin(t *testing.T) {
	policy, err := NewPolicy(Settings{
		Hard: given{"memory.available": "100", "pid.available": "900"}, MinimumReclaim: given{"memory.available": "50"},
		Soft: given{"memory.available": "30%"}, SoftGracePeriod: map[string]time.Duration{"memory.available": time.Minute},
	})
	if err != nil {
		t.Fatal(err)
	}
	for available, want := range map[int64]bool{0: false, 200: false, 359: false, 360: true} {
		if got := policy.ample(podsMemory, reading{available, 1000}, 10); got != want {
			t.Errorf("%d of 1000: got %t", available, got)
		}
	}
}
