// Package failure gives an error a kind, for errors.Is, and leaves its text alone: that is shown beside a reason
// which already names the kind.
package failure

import (
	"errors"
	"fmt"
)

// ErrConfig is runtime.ErrConfig.
var ErrConfig = errors.New("the container's configuration cannot be honoured")

type classified struct{ kind, cause error }

func (e classified) Error() string   { return e.cause.Error() }
func (e classified) Unwrap() []error { return []error{e.kind, e.cause} }

// Classify returns cause as an error of the given kind.
func Classify(kind, cause error) error { return classified{kind, cause} }

// Configf formats an error of the kind ErrConfig.
func Configf(format string, args ...any) error {
	return Classify(ErrConfig, fmt.Errorf(format, args...))
}
