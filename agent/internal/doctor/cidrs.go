package doctor

import (
	"errors"
	"io/fs"

	"github.com/minilet/minilet/agent/internal/cidrs"
)

// checkRanges shows the ranges that the agent has, or would start with.
func checkRanges(c Config) (findings []finding) {
	const subject = "ranges"
	switch {
	case errors.Is(c.RangesErr, fs.ErrPermission):
		return []finding{{warning, subject, "not checked: " + c.RangesErr.Error(), "run as root"}}
	case c.RangesErr != nil:
		return []finding{{fault, subject, c.RangesErr.Error(), "mend that, and run the doctor again"}}
	}
	for _, r := range c.Ranges {
		findings = append(findings, checkRange(r))
	}
	return findings
}

func checkRange(r cidrs.NamedRange) finding {
	switch {
	case r.Unfit:
		return finding{fault, r.Setting, r.Problem(), r.Advice()}
	case r.Overlap != nil:
		return finding{warning, r.Setting, r.Problem(), r.Advice()}
	case r.Configured:
		return finding{healthy, r.Setting, r.CIDR.String(), ""}
	}
	return finding{healthy, r.Setting, r.CIDR.String() + ", chosen as free on this host", ""}
}
