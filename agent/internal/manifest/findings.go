package manifest

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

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

// adopt takes over the errors of one of apimachinery's validators.
func (f *findings) adopt(errs field.ErrorList) {
	for _, err := range errs {
		f.fail(field.NewPath(err.Field), "%s", err.ErrorBody())
	}
}

// require reports a field that is missing, and returns whether it is there.
func (f *findings) require(path *field.Path, present bool) bool {
	if !present {
		f.fail(path, "required")
	}
	return present
}

// conform checks a string with one of apimachinery's format tests.
func (f *findings) conform(path *field.Path, value string, test func(string) []string) {
	if faults := test(value); f.require(path, value != "") && len(faults) > 0 {
		cause, _, _ := strings.Cut(faults[0], " (e.g.")
		f.fail(path, "%q is invalid: %s", value, cause)
	}
}

// exactlyOne checks a union: a struct in which one of several fields must be set.
func (f *findings) exactlyOne(path *field.Path, names string, set ...bool) {
	if first := slices.Index(set, true); first < 0 || slices.Contains(set[first+1:], true) {
		f.fail(path, "needs exactly one of %s", names)
	}
}

// unique reports a value that is in seen already, and adds it.
func (f *findings) unique(path *field.Path, value string, seen map[string]bool) {
	if seen[value] && value != "" {
		f.fail(path, "%q is used twice", value)
	}
	seen[value] = true
}

func oneOf[T ~string](f *findings, path *field.Path, value T, allowed ...T) {
	if slices.Contains(allowed, value) {
		return
	}
	if value == "" {
		f.fail(path, "required: one of %q", allowed)
		return
	}
	f.fail(path, "%q is not one of %q%s", value, allowed, suggest(value, allowed))
}

func oneOfIfSet[T ~string](f *findings, path *field.Path, value *T, allowed ...T) {
	if value != nil {
		oneOf(f, path, *value, allowed...)
	}
}

// within checks a number, if it is set, against inclusive bounds.
func within[T int32 | int64](f *findings, path *field.Path, value *T, low, high T) {
	if value != nil && (*value < low || *value > high) {
		f.fail(path, "%d is not between %d and %d", *value, low, high)
	}
}

// optional is conform for a field that may be left out.
func (f *findings) optional(path *field.Path, value string, test func(string) []string) {
	if value != "" {
		f.conform(path, value, test)
	}
}

func (f *findings) atMost(path *field.Path, count, limit int) {
	if count > limit {
		f.fail(path, "has %d items, and the limit is %d", count, limit)
	}
}

// full says that no more errors will be listed, so that costly advice can be spared.
func (f *findings) full() bool { return len(f.errors) > maxProblems }
