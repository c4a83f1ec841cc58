package eviction

import "testing"

func TestImagesAreCollectedAheadOfEvictionUnlessTheMarksAreSet(t *testing.T) {
	defaults := given{"nodefs.available": "10% up to 2Gi", "imagefs.available": "15% up to 2Gi"}
	for name, c := range map[string]struct {
		settings              Settings
		capacity, start, stop int64
	}{
		"large disk":       {Settings{Hard: defaults}, 300 * gibi, 4 * gibi, 6 * gibi},
		"small disk":       {Settings{Hard: defaults}, 1000, 200, 250},
		"no thresholds":    {Settings{}, 1000, 150, 200},
		"the kubelet's":    {Settings{Hard: given{"imagefs.available": "15%"}}, 300 * gibi, 47 * gibi, 49 * gibi},
		"both marks":       {Settings{Hard: defaults, ImageGCHigh: "85", ImageGCLow: "80"}, 300 * gibi, 45 * gibi, 60 * gibi},
		"the high mark":    {Settings{Hard: defaults, ImageGCHigh: "70", ImageGCLow: "auto"}, 300 * gibi, 90 * gibi, 92 * gibi},
		"a late low mark":  {Settings{Hard: defaults, ImageGCLow: "82"}, 1000, 180, 180},
		"never":            {Settings{Hard: defaults, ImageGCHigh: "100"}, 1000, 0, 50},
		"another's nodefs": {Settings{Hard: given{"nodefs.available": "50%"}}, 1000, 150, 200},
	} {
		policy, err := NewPolicy(c.settings)
		if start, stop := policy.imageMarks(c.capacity, imageSpace); err != nil || start != c.start || stop != c.stop {
			t.Errorf("%s: from %d to %d free, %v; want from %d to %d", name, start, stop, err, c.start, c.stop)
		}
	}
}
