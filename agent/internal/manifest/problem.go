package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	maxProblems     = 50 // errors, and again warnings, listed per file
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
