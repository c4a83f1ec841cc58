package kinds

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/minilet/minilet/agent/internal/suggest"
)

// MaxProblems is how many errors, and again warnings, are worth listing. A Validator keeps one more, to show that there are more.
const MaxProblems = 50

// ownOrigin marks the errors whose detail is the whole message.
const ownOrigin = "minilet"

// Validator gathers the errors and warnings of one object. No message quotes a Secret's value.
type Validator struct{ Errors, Warnings field.ErrorList }

// Message says what is wrong, without naming the field.
func Message(err *field.Error) string {
	if err.Origin == ownOrigin {
		return cmp.Or(err.Detail, "required")
	}
	return err.ErrorBody()
}

func newError(cause field.ErrorType, path *field.Path, format string, args ...any) *field.Error {
	err := &field.Error{Type: cause, BadValue: field.OmitValueType{}, Detail: fmt.Sprintf(format, args...), Origin: ownOrigin}
	if path != nil {
		err.Field = path.String()
	}
	return err
}

// Fail adds an error about a value that is wrong.
func (v *Validator) Fail(path *field.Path, format string, args ...any) {
	v.failAs(field.ErrorTypeInvalid, path, format, args...)
}

// forbid adds an error about a field that may not be set, or not be changed, where it stands.
func (v *Validator) forbid(path *field.Path, format string, args ...any) {
	v.failAs(field.ErrorTypeForbidden, path, format, args...)
}

// failAs adds an error with the cause that Kubernetes gives, which clients of the API go by.
func (v *Validator) failAs(cause field.ErrorType, path *field.Path, format string, args ...any) {
	if !v.full() {
		v.Errors = append(v.Errors, newError(cause, path, format, args...))
	}
}

// Warn adds a warning.
func (v *Validator) Warn(path *field.Path, format string, args ...any) {
	if len(v.Warnings) <= MaxProblems {
		v.Warnings = append(v.Warnings, newError(field.ErrorTypeInvalid, path, format, args...))
	}
}

// Add adds the errors of one of apimachinery's validators.
func (v *Validator) Add(errs field.ErrorList) {
	v.Errors = append(v.Errors, errs[:min(len(errs), MaxProblems+1-len(v.Errors))]...)
}

// Object reports the fields that minilet does not honour, applies the kind's defaults, and validates the result. The
// kind must be declarable.
func (v *Validator) Object(object Object) {
	v.checkSupport(reflect.ValueOf(object), nil)
	Of(object).validate(v, object)
}

// Update reports what may not change between two valid versions of an object.
func (v *Validator) Update(old, updated Object) {
	immutable(v, field.NewPath("metadata", "name"), old.GetName(), updated.GetName())
	immutable(v, field.NewPath("metadata", "namespace"), old.GetNamespace(), updated.GetNamespace())
	if validate := Of(updated).validateUpdate; validate != nil {
		validate(v, old, updated)
	}
}

// full says that no more errors will be kept, so that costly checks can be skipped.
func (v *Validator) full() bool { return len(v.Errors) > MaxProblems }

// immutable reports a field that an update has changed.
func immutable[T any](v *Validator, path *field.Path, old, updated T) {
	if !equality.Semantic.DeepEqual(old, updated) {
		v.Fail(path, apivalidation.FieldImmutableErrorMsg)
	}
}

// frozen is immutable, for the fields of which Kubernetes says that the change is forbidden.
func frozen[T any](v *Validator, path *field.Path, old, updated T) {
	if !equality.Semantic.DeepEqual(old, updated) {
		v.forbid(path, apivalidation.FieldImmutableErrorMsg)
	}
}

// require reports a field that is missing, and returns whether it is there.
func (v *Validator) require(path *field.Path, present bool) bool {
	if !present {
		v.failAs(field.ErrorTypeRequired, path, "")
	}
	return present
}

// matches checks a string with one of apimachinery's format tests.
func (v *Validator) matches(path *field.Path, value string, test func(string) []string) {
	if faults := test(value); v.require(path, value != "") && len(faults) > 0 {
		cause, _, _ := strings.Cut(faults[0], " (e.g.")
		v.Fail(path, "%q is invalid: %s", value, cause)
	}
}

// exactlyOne checks a union: a struct in which one of several fields must be set.
func (v *Validator) exactlyOne(path *field.Path, names string, set ...bool) {
	if first := slices.Index(set, true); first < 0 {
		v.failAs(field.ErrorTypeRequired, path, "needs exactly one of %s", names)
	} else if slices.Contains(set[first+1:], true) {
		v.forbid(path, "needs exactly one of %s", names)
	}
}

// unique reports a value that is in seen already, and adds it.
func (v *Validator) unique(path *field.Path, value string, seen map[string]bool) {
	if seen[value] && value != "" {
		v.failAs(field.ErrorTypeDuplicate, path, "%q is used twice", value)
	}
	seen[value] = true
}

func oneOf[T ~string](v *Validator, path *field.Path, value T, allowed ...T) {
	if slices.Contains(allowed, value) {
		return
	}
	if value == "" {
		v.failAs(field.ErrorTypeRequired, path, "required: one of %q", allowed)
		return
	}
	v.failAs(field.ErrorTypeNotSupported, path, "%q is not one of %q%s", value, allowed, suggest.Nearest(value, allowed))
}

func oneOfIfSet[T ~string](v *Validator, path *field.Path, value *T, allowed ...T) {
	if value != nil {
		oneOf(v, path, *value, allowed...)
	}
}

// within checks a number, if it is set, against inclusive bounds.
func within[T int32 | int64](v *Validator, path *field.Path, value *T, low, high T) {
	if value != nil && (*value < low || *value > high) {
		v.Fail(path, "%d is not between %d and %d", *value, low, high)
	}
}

// optional checks the format of a string that may be left out.
func (v *Validator) optional(path *field.Path, value string, test func(string) []string) {
	if value != "" {
		v.matches(path, value, test)
	}
}

func (v *Validator) atMost(path *field.Path, count, limit int) {
	if count > limit {
		v.failAs(field.ErrorTypeTooMany, path, "has %d items, and the limit is %d", count, limit)
	}
}

func (v *Validator) nonNegative(path *field.Path, value *int32) {
	within(v, path, value, 0, math.MaxInt32)
}

func (v *Validator) nameLength(name string, limit int) {
	if len(name) > limit {
		v.Fail(field.NewPath("metadata", "name"), "may have at most %d characters, as other names and labels are made from it", limit)
	}
}

var specPath = field.NewPath("spec")

func sortedKeys[K ~string, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
