package podenv

import (
	"fmt"
	"strings"
)

// expand replaces each $(NAME) that is defined, and each $$ with $, in one pass. All else stays as written. It also
// lists the names that were undefined or empty. It stops early once the result is too long for any use.
func expand(text string, values map[string]string) (expanded string, blank []string) {
	var out strings.Builder
	unclosed := len(text) - strings.LastIndexByte(text, ')') - 1 // the length of the tail in which no reference can end
	for out.Len() <= maxStringLength {
		literal, rest, found := strings.Cut(text, "$")
		out.WriteString(literal)
		if !found {
			break
		}
		if !strings.HasPrefix(rest, "(") || len(rest) <= unclosed {
			out.WriteByte('$')
			text = strings.TrimPrefix(rest, "$")
			continue
		}
		name, after, _ := strings.Cut(rest[1:], ")")
		value, defined := values[name]
		if value == "" {
			blank = append(blank, name)
		}
		if !defined {
			value = "$(" + name + ")"
		}
		out.WriteString(value)
		text = after
	}
	return out.String(), blank
}

// SubPath expands a subPathExpr against a resolved environment. Every variable in it must have a value.
func SubPath(expr string, env []string) (string, error) {
	values := make(map[string]string, len(env))
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		values[name] = value
	}
	path, blank := expand(expr, values)
	if len(blank) > 0 {
		return "", fmt.Errorf("missing value for %s", strings.Join(blank, ", "))
	}
	return path, nil
}
