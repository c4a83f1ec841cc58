package bench

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
)

// samples are repeated readings of one quantity.
type samples []float64

func (s samples) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

// row is one line of the report.
type row struct {
	measure, subject, unit string
	samples                samples
	floor                  samples // to compare with, if any
	limit                  float64 // the target, if any: a multiple of the floor where there is one, and else in the unit
	never                  bool    // the target is that it does not happen at all
}

func (r row) score() float64 {
	if r.floor == nil {
		return r.samples.median()
	}
	return r.samples.median() / r.floor.median()
}

func (r row) hasTarget() bool { return r.limit > 0 || r.never }

func (r row) missed() bool { return r.hasTarget() && r.score() > r.limit }

func (r row) verdict() string {
	unit, outcome := r.unit, "met"
	if r.floor != nil {
		unit = "× floor"
	}
	if r.missed() {
		outcome = "MISSED"
	}
	return fmt.Sprintf("%g %s: %s", r.limit, unit, outcome)
}

func report(w io.Writer, rows []row) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEASURE\tSUBJECT\tMEDIAN\tRANGE\tN\t× FLOOR\tTARGET")
	for _, r := range rows {
		var ratio, verdict string
		if r.floor != nil {
			ratio = fmt.Sprintf("%.2f", r.score())
		}
		if r.hasTarget() {
			verdict = r.verdict()
		}
		fmt.Fprintf(table, "%s\t%s\t%.3f %s\t%.3f to %.3f\t%d\t%s\t%s\n", r.measure, r.subject,
			r.samples.median(), r.unit, slices.Min(r.samples), slices.Max(r.samples), len(r.samples), ratio, verdict)
	}
	return table.Flush()
}
