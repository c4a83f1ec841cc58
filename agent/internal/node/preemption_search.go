package node

import "slices"

// searchSteps bounds the search for the fewest victims, which is NP-hard, to some milliseconds.
const searchSteps = 200_000

// vector has an amount of each of a few resources.
type vector []int64

func (v vector) met() bool {
	return !slices.ContainsFunc(v, func(amount int64) bool { return amount > 0 })
}

func (v vector) less(offer vector) vector {
	rest := make(vector, len(v))
	for i := range v {
		rest[i] = max(v[i]-offer[i], 0)
	}
	return rest
}

// fewestSufficient returns the indexes of the fewest offers that add up to need, and among as few the earliest. If the
// search runs out of steps, it settles for a set from which no offer can be spared.
func fewestSufficient(need vector, offers []vector) (chosen []int, enough bool) {
	greedy, enough := greedySufficient(need, offers)
	if !enough {
		return nil, false
	}
	search := subsetSearch{offers: offers, steps: searchSteps}
	largest := make(vector, len(need))
	for _, offer := range offers {
		largest = slices.Clone(largest)
		for i := range largest {
			largest[i] = max(largest[i], offer[i])
		}
		search.largest = append(search.largest, largest)
	}
	for size := 1; size <= len(greedy); size++ {
		if exact, found := search.find(need, size, len(offers)); found {
			return exact, true
		}
	}
	return greedy, true
}

// greedySufficient keeps taking the offer that meets the greatest share of what is still needed. With one resource, no
// smaller set is enough.
func greedySufficient(need vector, offers []vector) (chosen []int, enough bool) {
	taken := make([]bool, len(offers))
	for rest := need; !rest.met(); {
		best, bestShare := -1, 0.0
		for i, offer := range offers {
			share := 0.0
			for r := range need {
				share += float64(min(offer[r], rest[r])) / float64(max(need[r], 1))
			}
			if !taken[i] && share > bestShare {
				best, bestShare = i, share
			}
		}
		if best < 0 {
			return nil, false
		}
		chosen, taken[best], rest = append(chosen, best), true, rest.less(offers[best])
	}
	return withoutSpares(need, offers, chosen), true
}

func withoutSpares(need vector, offers []vector, chosen []int) []int {
	slices.Sort(chosen)
	for spare := len(chosen) - 1; spare >= 0; spare-- {
		others, rest := slices.Delete(slices.Clone(chosen), spare, spare+1), need
		for _, i := range others {
			rest = rest.less(offers[i])
		}
		if rest.met() {
			chosen = others
		}
	}
	return chosen
}

type subsetSearch struct {
	offers  []vector
	largest []vector // the most of each resource in any offer up to this one
	steps   int
}

// find meets need with at most size of the offers before end.
func (s *subsetSearch) find(need vector, size, end int) (chosen []int, found bool) {
	if need.met() {
		return nil, true
	}
	for last := 0; size > 0 && last < end && s.steps > 0; last++ {
		if s.steps--; !s.withinReach(need, size, last) {
			continue
		}
		if earlier, found := s.find(need.less(s.offers[last]), size-1, last); found {
			return append(earlier, last), true
		}
	}
	return nil, false
}

func (s *subsetSearch) withinReach(need vector, size, last int) bool {
	for r, amount := range need {
		if s.largest[last][r] < amount/int64(min(size, last+1)) {
			return false
		}
	}
	return true
}
