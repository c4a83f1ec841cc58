package logs

import (
	"bytes"
	"slices"
	"testing"
)

// FuzzScan checks that any file, however garbled, has the same records from either end.
func FuzzScan(f *testing.F) {
	f.Add([]byte("2026-03-01T12:00:00.000000000Z stdout F a\nx stderr P b\n\x00\x00\nx stdout F \nx stdout F cut"), uint16(1))
	f.Add([]byte("t stdout F a line that is repeated across blocks\n"), uint16(3000))
	f.Fuzz(func(t *testing.T, part []byte, times uint16) {
		file := bytes.Repeat(part, min(int(times), 4*blockSize/max(1, len(part))))
		for line := range bytes.Lines(file) {
			if len(line) > blockSize/2 { // No record is that long, and where such garbage is cut is of no matter.
				return
			}
		}
		var forward, backward []string
		_, err := scanRecords(bytes.NewReader(file), 0, int64(len(file)), func(r record) bool {
			forward = append(forward, string(r.appendTo(nil)))
			return true
		})
		if err != nil {
			t.Fatal(err)
		}
		err = scanRecordsBackward(bytes.NewReader(file), int64(len(file)), func(r record, _ int64) bool {
			backward = append(backward, string(r.appendTo(nil)))
			return true
		})
		if slices.Reverse(backward); err != nil || !slices.Equal(forward, backward) {
			t.Fatalf("%d records forward and %d backward, %v", len(forward), len(backward), err)
		}
	})
}

// FuzzOutput checks that whatever a container writes is read back byte for byte.
func FuzzOutput(f *testing.F) {
	f.Add([]byte("a\r\n\n stdout F \x00\xff"), uint16(1))
	f.Add([]byte("long"), uint16(maxContent/2))
	f.Fuzz(func(t *testing.T, part []byte, times uint16) {
		written := bytes.Repeat(part, min(int(times), 4*blockSize/max(1, len(part))))
		var file, read []byte
		for rest := written; len(rest) > 0; {
			output, full := cutRecord(rest, true)
			file, rest = record{[]byte(stampLayout), stderrStream, full, output}.appendTo(file), rest[len(output):]
		}
		_, err := scanRecords(bytes.NewReader(file), 0, int64(len(file)), func(r record) bool {
			read = append(read, r.output...)
			return true
		})
		if err != nil || !bytes.Equal(read, written) {
			t.Fatalf("wrote %.100q, read %.100q, %v", written, read, err)
		}
	})
}
