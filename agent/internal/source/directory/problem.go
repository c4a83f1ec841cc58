package directory

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/kinds"
)

const (
	maxProblems     = kinds.MaxProblems // errors, and again warnings, listed per file
	maxProblemBytes = 1000
)

// Problem is an error or a warning about a place in a file.
type Problem struct {
	File  string
	Line  int    // 0 for the file as a whole
	Field string // such as "spec.containers[0].image"; may be empty
	Cause string
}

// String returns "file:line: field: cause" as one printable line.
func (p Problem) String() string {
	text := p.File
	if p.Line > 0 {
		text += ":" + strconv.Itoa(p.Line)
	}
	if p.Field != "" {
		text += ": " + p.Field
	}
	text += ": " + p.Cause
	if len(text) > maxProblemBytes {
		text = text[:maxProblemBytes/2] + "..." + text[len(text)-maxProblemBytes/2:]
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

// arrange puts problems in the order of the file, and cuts a long list short.
func arrange(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Field, b.Field))
	})
	problems = slices.Compact(problems)
	if len(problems) <= maxProblems {
		return problems
	}
	rest := Problem{File: problems[0].File, Cause: fmt.Sprintf("only the first %d problems are listed", maxProblems)}
	return append(slices.Clone(problems[:maxProblems]), rest)
}

func describe(problems []Problem) []string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, p.String())
	}
	return lines
}

// findings gathers the problems of one object. Most know only their field, and are given a line afterwards.
type findings struct{ errors, warnings []Problem }

func problemAt(line int, path *field.Path, format string, args ...any) Problem {
	problem := Problem{Line: line, Cause: fmt.Sprintf(format, args...)}
	if path != nil {
		problem.Field = path.String()
	}
	return problem
}

func (f *findings) failAt(line int, path *field.Path, format string, args ...any) {
	if !f.full() {
		f.errors = append(f.errors, problemAt(line, path, format, args...))
	}
}

func (f *findings) warnAt(line int, path *field.Path, format string, args ...any) {
	if len(f.warnings) <= maxProblems {
		f.warnings = append(f.warnings, problemAt(line, path, format, args...))
	}
}

func (f *findings) fail(path *field.Path, format string, args ...any) {
	f.failAt(0, path, format, args...)
}

func (f *findings) warn(path *field.Path, format string, args ...any) {
	f.warnAt(0, path, format, args...)
}

// full says that no more errors will be listed, so that costly advice can be spared.
func (f *findings) full() bool { return len(f.errors) > maxProblems }

// add takes over what admission has found.
func (f *findings) add(errs, warnings field.ErrorList) {
	for _, err := range errs {
		f.fail(field.NewPath(err.Field), "%s", kinds.Message(err))
	}
	for _, warning := range warnings {
		f.warn(field.NewPath(warning.Field), "%s", kinds.Message(warning))
	}
}
