package eviction

import (
	"errors"
	"slices"
	"strconv"
)

// automaticMark is the setting of an image mark that follows the eviction thresholds.
const automaticMark = "auto"

var (
	// markGap lies between the eviction threshold and an automatic high mark, and again between the two marks.
	markGap = amount{percent: 5, ceiling: 2 << 30}
	// leastReserve stands in for an eviction threshold that is lower, or turned off.
	leastReserve = amount{percent: 10, ceiling: 2 << 30}
)

// A mark is how full the image file system is when the collection of images starts, or stops.
type mark struct {
	fixed   bool
	percent int64
}

func (m mark) free(capacity int64) int64 {
	return capacity - amount{percent: float64(m.percent)}.of(capacity)
}

func parseMark(text string) (m mark, ok bool) {
	if text == "" || text == automaticMark {
		return mark{}, true
	}
	percent, err := strconv.ParseInt(text, 0, 64)
	return mark{true, percent}, err == nil && percent >= 0 && percent <= 100
}

func (s Settings) marks() (high, low mark, err error) {
	high, highOK := parseMark(s.ImageGCHigh)
	low, lowOK := parseMark(s.ImageGCLow)
	switch {
	case !highOK:
		err = errors.New("image-gc-high-threshold: must be from 0 to 100, or auto")
	case !lowOK || high.fixed && low.percent > high.percent:
		err = errors.New("image-gc-low-threshold: must be from 0 to image-gc-high-threshold, or auto")
	}
	return high, low, err
}

// imageMarks returns the free space below which images are collected, and at which that stops. signals are those about
// the space on the images' file system.
func (p Policy) imageMarks(capacity int64, signals ...signal) (start, stop int64) {
	reserve, gap := leastReserve.of(capacity), markGap.of(capacity)
	for _, t := range p.thresholds {
		if slices.Contains(signals, t.signal) {
			reserve = max(reserve, t.level.of(capacity))
		}
	}
	if start = reserve + gap; p.highMark.fixed {
		start = p.highMark.free(capacity)
	}
	if stop = start + gap; p.lowMark.fixed {
		stop = p.lowMark.free(capacity)
	}
	return min(start, stop), stop
}
