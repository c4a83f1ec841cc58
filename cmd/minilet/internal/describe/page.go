package describe

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/minilet/minilet/cmd/minilet/internal/text"
)

const (
	none  = "<none>"
	unset = "<unset>"
)

// page is a description being written, at one level of indentation. Everything goes through row, which escapes it.
type page struct {
	tabbed *strings.Builder
	indent string
}

func newPage() page { return page{tabbed: &strings.Builder{}} }

// row writes cells that line up with those of the rows around it. Further lines of the last cell stay in its column.
func (p page) row(cells ...string) {
	last := len(cells) - 1
	lead := p.indent
	for _, cell := range cells[:last] {
		lead += text.Escape(cell) + "\t"
	}
	for _, line := range text.EscapeLines(cells[last]) {
		p.tabbed.WriteString(lead + line + "\n")
		lead = p.indent + strings.Repeat("\t", last)
	}
}

func (p page) field(name, value string) { p.row(name+":", value) }

func (p page) optional(name, value string) {
	if value != "" {
		p.field(name, value)
	}
}

// list writes a field with one value to a line.
func (p page) list(name string, values []string) {
	if len(values) == 0 {
		values = []string{none}
	}
	p.field(name, strings.Join(values, "\n"))
}

// block writes values below a heading.
func (p page) block(name string, values []string) {
	if len(values) == 0 {
		p.field(name, none)
		return
	}
	body := p.section(name)
	for _, value := range values {
		body.row(value)
	}
}

// section writes a heading, and returns the page for what goes below it.
func (p page) section(name string) page {
	p.row(name + ":")
	return p.indented()
}

// table writes a heading and underlined column names, and returns the page for the rows.
func (p page) table(name string, columns ...string) page {
	body := p.section(name)
	body.columns(columns...)
	return body
}

func (p page) columns(names ...string) {
	rules := make([]string, len(names))
	for i, name := range names {
		rules[i] = strings.Repeat("-", len(name))
	}
	p.row(names...)
	p.row(rules...)
}

func (p page) indented() page { return page{p.tabbed, p.indent + "  "} }

func (p page) String() string {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 8, 2, ' ', 0)
	fmt.Fprint(w, p.tabbed)
	_ = w.Flush() // a Builder cannot fail
	return aligned.String()
}

// show writes an optional value of the API.
func show[T any](value *T, fallback string) string {
	if value == nil {
		return fallback
	}
	return fmt.Sprint(*value)
}

func titled(b bool) string {
	if b {
		return "True"
	}
	return "False"
}
