package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// indexes is a set of numbers as ascending ranges that do not touch, so that it stays small as a Job proceeds.
type indexes []indexRange

type indexRange struct {
	First int32 `json:"first"`
	Last  int32 `json:"last"`
}

func (s indexes) with(index int32) (merged indexes) {
	all := append(slices.Clone(s), indexRange{index, index})
	slices.SortFunc(all, func(a, b indexRange) int { return cmp.Compare(a.First, b.First) })
	for _, r := range all {
		if last := len(merged) - 1; last >= 0 && r.First <= merged[last].Last+1 {
			merged[last].Last = max(merged[last].Last, r.Last)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func (s indexes) firstFree() int32 {
	if len(s) == 0 || s[0].First > 0 {
		return 0
	}
	return s[0].Last + 1
}

// String spells the set as a Job's status does: "1,3-5,7,8".
func (s indexes) String() string {
	var parts []string
	for _, r := range s {
		switch r.Last - r.First {
		case 0:
			parts = append(parts, fmt.Sprint(r.First))
		case 1:
			parts = append(parts, fmt.Sprintf("%d,%d", r.First, r.Last))
		default:
			parts = append(parts, fmt.Sprintf("%d-%d", r.First, r.Last))
		}
	}
	return strings.Join(parts, ",")
}

// below returns the numbers that are less than a limit, and how many they are.
func (s indexes) below(limit int32) (kept indexes, n int32) {
	for _, r := range s {
		if r.Last = min(r.Last, limit-1); r.First <= r.Last {
			kept, n = append(kept, r), n+r.Last-r.First+1
		}
	}
	return kept, n
}

// followResize gives up the indexes that an Indexed Job has lost by an update.
func (j *job) followResize() {
	if j.indexed() && !j.decided() && *j.wanted.Completions < *j.Spec.Completions {
		j.remove(filter(active).and(between(0, *j.wanted.Completions).others()))
		j.Done, j.Succeeded = j.Done.below(*j.wanted.Completions)
	}
}
