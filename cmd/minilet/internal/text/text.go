// Package text lays out what the CLI prints. Whatever it is given stays text: nothing in a manifest, an event or a
// container's message can move the cursor, recolour the terminal or forge a row.
package text

import (
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape writes each character that a terminal would act on as Go would in a string, such as \x1b and \n.
func Escape(s string) string {
	var escaped strings.Builder
	for _, r := range s {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// EscapeLines is Escape for text that may take several lines.
func EscapeLines(s string) []string {
	lines := strings.Split(strings.TrimRight(s, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = Escape(strings.TrimSuffix(line, "\r"))
	}
	return lines
}

// The spacing of kubectl's tables.
const (
	columnGap      = 3
	minColumnWidth = 6
)

// Table prints rows in columns. It remembers their widths, so that rows which arrive later line up with the first.
type Table struct {
	widths  []int
	pending []row
}

type row struct {
	cells []string
	notes []string
}

// Add queues a row, and notes to go below it.
func (t *Table) Add(cells []string, notes ...string) {
	r := row{notes: notes}
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, minColumnWidth)
		}
		r.cells = append(r.cells, Escape(cell))
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(r.cells[i])+columnGap)
	}
	t.pending = append(t.pending, r)
}

// Flush prints the queued rows.
func (t *Table) Flush(w io.Writer) error {
	var out strings.Builder
	for _, r := range t.pending {
		for i, cell := range r.cells {
			out.WriteString(cell)
			if i < len(r.cells)-1 {
				out.WriteString(strings.Repeat(" ", t.widths[i]-utf8.RuneCountInString(cell)))
			}
		}
		out.WriteString("\n")
		for _, note := range r.notes {
			out.WriteString("  " + strings.Join(EscapeLines(note), "\n    ") + "\n")
		}
	}
	t.pending = nil
	_, err := io.WriteString(w, out.String())
	return err
}
