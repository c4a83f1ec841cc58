package logs

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"time"
)

const (
	// maxContent is the length at which a line is split, as in containerd's CRI plugin.
	maxContent = 16 << 10
	// blockSize is how much of a file is handled at once. It holds any record.
	blockSize = 64 << 10
	// stampLayout is RFC 3339 with all nine digits, so that timestamps line up and sort as text.
	stampLayout = "2006-01-02T15:04:05.000000000Z07:00"
)

type stream int

const (
	stdoutStream stream = iota
	stderrStream
)

var streamNames = [...]string{"stdout", "stderr"}

// A record is one line of a CRI log: "TIME STREAM TAG CONTENT\n". The tag is F where the content ended
// in a newline, and P where it did not.
type record struct {
	stamp  []byte
	stream stream
	full   bool
	output []byte // exactly what the container wrote: with the newline, if full
}

// cutRecord takes the next record's output from the front of spooled bytes. It returns nothing while
// a line may still grow, which is never once the stream has ended.
func cutRecord(spooled []byte, ended bool) (output []byte, full bool) {
	if i := bytes.IndexByte(spooled[:min(len(spooled), maxContent+1)], '\n'); i >= 0 {
		return spooled[:i+1], true
	}
	if len(spooled) > maxContent || ended {
		return spooled[:min(len(spooled), maxContent)], false
	}
	return nil, false
}

func (r record) appendTo(b []byte) []byte {
	b = append(append(append(b, r.stamp...), ' '), streamNames[r.stream]...)
	if r.full {
		return append(append(b, " F "...), r.output...)
	}
	return append(append(append(b, " P "...), r.output...), '\n')
}

// parseRecord reads a line, with its newline. The record points into it.
func parseRecord(line []byte) (r record, ok bool) {
	stamp, rest, _ := bytes.Cut(line, []byte(" "))
	name, rest, _ := bytes.Cut(rest, []byte(" "))
	tag, output, _ := bytes.Cut(rest, []byte(" "))
	index := slices.IndexFunc(streamNames[:], func(s string) bool { return s == string(name) })
	if index < 0 || !bytes.HasSuffix(output, []byte("\n")) {
		return record{}, false
	}
	switch string(tag) {
	case "F":
		return record{stamp, stream(index), true, output}, true
	case "P":
		return record{stamp, stream(index), false, output[:len(output)-1]}, true
	}
	return record{}, false
}

func (r record) before(t time.Time) bool {
	at, err := time.Parse(time.RFC3339Nano, string(r.stamp))
	return err == nil && at.Before(t)
}

// scanRecords visits the records of file[from:to] until visit returns false, and passes over what a
// power cut has garbled. It returns the offset after the last whole line.
func scanRecords(file io.ReaderAt, from, to int64, visit func(record) bool) (int64, error) {
	lines := bufio.NewReaderSize(io.NewSectionReader(file, from, to-from), int(min(to-from+1, blockSize)))
	for next := from; ; {
		line, err := lines.ReadSlice('\n')
		next += int64(len(line))
		switch {
		case err == nil:
			from = next
			if r, ok := parseRecord(line); ok && !visit(r) {
				return from, nil
			}
		case errors.Is(err, io.EOF):
			return from, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return from, err
		}
	}
}

// scanRecordsBackward visits the records of file[:to], last first, each with the offset of its end,
// until visit returns false.
func scanRecordsBackward(file io.ReaderAt, to int64, visit func(r record, end int64) bool) error {
	buffer := make([]byte, min(to, blockSize))
	for to > 0 {
		from := max(0, to-blockSize)
		block := buffer[:to-from]
		if _, err := file.ReadAt(block, from); err != nil {
			return err
		}
		if from > 0 { // Its first line may have begun earlier: leave that to the next block.
			cut := bytes.IndexByte(block[:len(block)-1], '\n') + 1
			from, block = from+int64(cut), block[cut:]
		}
		for len(block) > 0 {
			start := bytes.LastIndexByte(block[:len(block)-1], '\n') + 1
			if r, ok := parseRecord(block[start:]); ok && !visit(r, from+int64(len(block))) {
				return nil
			}
			block = block[:start]
		}
		to = from
	}
	return nil
}
