package store

import "strings"

const builtinPrefix = derivedPrefix + "minilet's "

// Builtin is the source of objects that minilet supplies where nobody has declared them, such as the default roles. Like
// all that is derived they are not saved, and give way to a declared object. Each supplier has a purpose of its own.
func Builtin(purpose string) Source { return builtinPrefix + Source(purpose) }

// IsBuiltin is true of the sources that Builtin returns.
func (s Source) IsBuiltin() bool { return strings.HasPrefix(string(s), builtinPrefix) }
