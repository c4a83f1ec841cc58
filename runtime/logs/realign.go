package logs

import (
	"bytes"
	"os"
	"slices"
)

// maxOverlap is the most copied output that a spool still holds: a batch, and what was too short for a hole.
const maxOverlap = blockSize + holeSize

// realign finds out how far a spool has been copied when its checkpoint is lost: as far as its
// oldest output repeats the end of the log.
func (s *spool) realign(log *rotatingLog) error {
	s.skipHole()
	spooled, err := s.next(make([]byte, min(s.size-s.copied, maxOverlap)))
	if err != nil || len(spooled) == 0 {
		return err
	}
	logged, err := log.lastOutput(s.stream, len(spooled))
	s.copied += int64(overlap(logged, spooled, log.first > 1))
	return err
}

// overlap returns the length of the longest start of spooled with which logged ends. If rotation has
// cut off the start of logged, that start of spooled may also be longer than logged and end with it.
func overlap(logged, spooled []byte, cutOff bool) int {
	for n := len(spooled); n > 0 && len(logged) > 0; n-- {
		if bytes.HasSuffix(logged, spooled[:n]) || cutOff && bytes.HasSuffix(spooled[:n], logged) {
			return n
		}
	}
	return 0
}

// lastOutput returns at least size bytes from the end of a stream, or all that the log has of it.
func (l *rotatingLog) lastOutput(of stream, size int) ([]byte, error) {
	var outputs [][]byte
	end := position{l.latest, l.size}
	for segment := l.latest; segment >= l.first && size > 0; segment-- {
		err := l.readSegment(segment, end, func(file *os.File, length int64) error {
			return scanRecordsBackward(file, length, func(r record, _ int64) bool {
				if r.stream == of {
					outputs = append(outputs, bytes.Clone(r.output))
					size -= len(r.output)
				}
				return size > 0
			})
		})
		if err != nil {
			return nil, err
		}
	}
	slices.Reverse(outputs)
	return bytes.Join(outputs, nil), nil
}
