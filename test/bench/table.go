package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Text is the report for a terminal.
func (r *Results) Text() string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range r.table() {
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // A Builder takes everything.
	return text.String() + "\n" + strings.Join(r.Setting, "\n") + "\n"
}

// Markdown is the report for the manual.
func (r *Results) Markdown() string {
	var text strings.Builder
	for i, cells := range r.table() {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|%s\n", strings.Repeat("---|", len(cells)))
		}
	}
	return text.String() + "\n- " + strings.Join(r.Setting, "\n- ") + "\n"
}

func (r *Results) table() [][]string {
	rows := [][]string{{"Measure", "Subject", "Median", "Range", "Samples", "Against its target"}}
	for _, group := range r.byMeasure() {
		measure := group[0].Measure
		for _, reading := range group {
			var spread string
			if len(reading.Samples) > 1 {
				spread = figure(slices.Min(reading.Samples)) + " to " + figure(slices.Max(reading.Samples))
			}
			rows = append(rows, []string{measure, reading.Subject, reading.amount(), spread, strconv.Itoa(len(reading.Samples)), r.verdicts(reading)})
			measure = ""
		}
	}
	return rows
}

func (r *Results) verdicts(reading Reading) string {
	var verdicts []string
	for _, target := range reading.Targets {
		switch score, outcome := r.judge(reading, target); {
		case outcome == unjudged:
			verdicts = append(verdicts, fmt.Sprintf("at most %g × %s: %s", target.Limit, target.Of, outcome))
		case target.Of == "":
			verdicts = append(verdicts, fmt.Sprintf("at most %g %s: %s", target.Limit, reading.Unit, outcome))
		default:
			verdicts = append(verdicts, fmt.Sprintf("%s × %s, at most %g: %s", figure(score), target.Of, target.Limit, outcome))
		}
	}
	return strings.Join(verdicts, "; ")
}

func (r Reading) amount() string { return figure(r.median()) + " " + r.Unit }

// figure keeps three digits, and never uses an exponent.
func figure(x float64) string {
	if x == 0 {
		return "0"
	}
	return strconv.FormatFloat(x, 'f', max(0, 2-int(math.Floor(math.Log10(math.Abs(x))))), 64)
}
