// Package suggest guesses what a user meant to write. Each function returns the end of an error message, or "".
package suggest

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/minilet/minilet/agent/internal/jsonfield"
)

// Nearest names the candidate nearest to a misspelt word, if one is near.
func Nearest[T ~string](word T, candidates []T) string {
	const longestWord = 100
	if len(word) > longestWord {
		return ""
	}
	var best T
	bound := max(1, (utf8.RuneCountInString(string(word))+2)/3) + 1
	for _, candidate := range candidates {
		if len(candidate) > longestWord {
			continue
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(string(word)), strings.ToLower(string(candidate)))
		if distance < bound {
			best, bound = candidate, distance
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// Field guesses whether an unknown key of a struct is indented too little, or misspelt.
func Field(key string, t reflect.Type) string {
	fields := jsonfield.Indexes(t)
	var parents []string
	for _, name := range jsonfield.Names(t) {
		if inner := jsonfield.ElementType(t.FieldByIndex(fields[name]).Type); inner.Kind() == reflect.Struct && name != "status" {
			if _, ok := jsonfield.Indexes(inner)[key]; ok {
				parents = append(parents, name)
			}
		}
	}
	if fix := Nearest(key, jsonfield.Names(t)); fix != "" || len(parents) == 0 {
		return fix
	}
	return "; does it belong under " + strings.Join(parents, " or ") + "?"
}

var nearQuantity = regexp.MustCompile(`(?i)^\s*([0-9.]+)\s*([kmgtpe])(i?)(b?)\s*$`)

// Quantity respells what is nearly a quantity, such as 512MB.
func Quantity(value string) string {
	match := nearQuantity.FindStringSubmatch(value)
	if match == nil {
		return "; write a number with an optional suffix, such as 500m, 2 or 256Mi"
	}
	amount, unit, binary := match[1], match[2], match[3]+match[4] != ""
	if binary || unit == "K" {
		unit = strings.ToUpper(unit) + "i"
	} else if unit != "m" && unit != "k" {
		unit = strings.ToUpper(unit)
	}
	return fmt.Sprintf("; did you mean %q?", amount+unit)
}
